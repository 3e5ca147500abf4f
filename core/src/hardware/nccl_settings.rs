//! NCCL's settings, from the environment and from its files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::formats::nccl_conf;
use crate::model::Vendor;
use crate::sys::sysfs;

const MAX_SETTINGS: usize = 100;

/// What NCCL would apply in this process: the environment, then the user's file, then the system's.
pub(crate) fn read(vendor: Vendor) -> BTreeMap<String, String> {
    let file_name = match vendor {
        Vendor::Nvidia => "nccl.conf",
        Vendor::Amd => "rccl.conf",
    };
    // Each source overrides those before it.
    let mut settings = read_file(&Path::new("/etc").join(file_name));
    if let Some(file) = users_file(file_name) {
        settings.extend(read_file(&file));
    }
    for (name, value) in std::env::vars_os() {
        let line = format!("{}={}", name.display(), value.display());
        settings.extend(nccl_conf::settings(&line));
    }
    // Logging does not change what NCCL does, the probes load no profiler, and the other two are not settings.
    let ignored = ["NCCL_PROFILER_PLUGIN", "NCCL_CONF_FILE", "NCCL_VERSION"];
    settings.retain(|name, _| !name.starts_with("NCCL_DEBUG") && !ignored.contains(&name.as_str()));
    settings.into_iter().take(MAX_SETTINGS).collect()
}

/// The names of those of NCCL's settings that give the path of a file which is absent.
pub(crate) fn absent_files(settings: &BTreeMap<String, String>) -> Vec<String> {
    let mut absent = Vec::new();
    for (name, value) in settings {
        let is_file = name == "NCCL_GRAPH_FILE" || name == "NCCL_TOPO_FILE";
        // A plugin may also be given by a part of its name, or in a list.
        let is_plugin = name.ends_with("_PLUGIN") && value.starts_with('/') && !value.contains(',');
        if (is_file || is_plugin) && !Path::new(value).exists() {
            absent.push(name.clone());
        }
    }
    absent
}

fn read_file(path: &Path) -> BTreeMap<String, String> {
    let text = sysfs::text(path).unwrap_or_default();
    nccl_conf::settings(&text).collect()
}

fn users_file(file_name: &str) -> Option<PathBuf> {
    if let Some(file) = std::env::var_os("NCCL_CONF_FILE") {
        return Some(file.into());
    }
    let home = PathBuf::from(std::env::var_os("HOME")?);
    Some(home.join(format!(".{file_name}")))
}
