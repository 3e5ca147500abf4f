//! The flags of `quarantine`.

use clap::Args;

#[derive(Args)]
pub struct Quarantine {
    /// The ConfigMap, in this pod's namespace, that lists the tainted nodes
    #[arg(long, value_name = "NAME", required_unless_present = "remove")]
    pub ledger: Option<String>,
    /// Only nodes with these labels
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = parse_label)]
    pub selector: Vec<(String, String)>,
    /// The most that is tainted, as a share of the nodes that report a condition; rounded up
    #[arg(long, value_name = "SHARE", default_value_t)]
    pub max_tainted: crate::cap::Cap,
    /// Taint nothing, and only say which nodes would be
    #[arg(long)]
    pub dry_run: bool,
    /// Take these off the nodes, and exit
    #[arg(long, value_name = "WHAT", value_delimiter = ',', conflicts_with_all = ["ledger", "dry_run"])]
    pub remove: Vec<Mark>,
}

/// What linkpulse leaves on a Node.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Mark {
    Taints,
    Conditions,
}

fn parse_label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}
