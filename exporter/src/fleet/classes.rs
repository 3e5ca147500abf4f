//! Which nodes should be alike.

use std::collections::BTreeMap;

use super::Node;

/// A kind of node that at most one in so many is, is not meant to be there.
const RARE: usize = 8;

/// The nodes that are compared with each other.
pub(super) struct Class {
    /// How many GPUs they should have.
    pub gpus: usize,
    /// Their places in the list of all nodes.
    pub members: Vec<usize>,
}

/// The count and the model from `8x_nvidia_h100_80gb_hbm3`. A class such as `no_gpu` has no GPUs and no model.
pub(super) fn gpus_of(hardware_class: &str) -> (usize, &str) {
    let counted = hardware_class
        .split_once("x_")
        .and_then(|(count, model)| Some((count.parse().ok()?, model)));
    counted.unwrap_or((0, ""))
}

/// A node that has lost GPUs says that it is of another class. It stays in the one that it should be in.
pub(super) fn classes(nodes: &[Node]) -> Vec<Class> {
    let mut by_name = BTreeMap::<&str, Vec<usize>>::new();
    for (index, node) in nodes.iter().enumerate() {
        if let Some(name) = &node.hardware_class {
            by_name.entry(name).or_default().push(index);
        }
    }
    let mut largest_first: Vec<_> = by_name
        .into_iter()
        .map(|(name, members)| (gpus_of(name), members))
        .collect();
    largest_first.sort_by_key(|((gpus, _), members)| std::cmp::Reverse((members.len(), *gpus)));

    let mut classes: Vec<(&str, Class)> = Vec::new();
    for ((gpus, model), members) in largest_first {
        let whole = classes.iter_mut().find(|(its_model, class)| {
            (*its_model == model || gpus == 0) && has_lost_gpus(gpus, members.len(), class)
        });
        match whole {
            Some((_, class)) => class.members.extend(members),
            None => classes.push((model, Class { gpus, members })),
        }
    }
    classes.into_iter().map(|(_, class)| class).collect()
}

/// Nobody orders seven GPUs. Four beside eight may be another kind of node, unless they are rare.
fn has_lost_gpus(gpus: usize, nodes: usize, whole: &Class) -> bool {
    let is_rare = nodes * RARE <= nodes + whole.members.len();
    gpus < whole.gpus && (2 * gpus > whole.gpus || is_rare)
}
