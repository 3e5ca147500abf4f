//! The machine that this process runs on, and its limits there.

use rustix::process::{Resource, getrlimit, setrlimit};

pub fn name() -> String {
    let system = rustix::system::uname();
    system.nodename().to_string_lossy().into_owned()
}

pub fn is_container() -> bool {
    // The image sets the second variable, which is what makes NVIDIA's runtime inject the driver.
    ["KUBERNETES_SERVICE_HOST", "NVIDIA_VISIBLE_DEVICES"]
        .iter()
        .any(|name| std::env::var_os(name).is_some())
}

/// Lets this process open as many files as it may, and returns how many that is.
pub fn raise_open_file_limit() -> u64 {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    let _ = setrlimit(Resource::Nofile, limit);
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}
