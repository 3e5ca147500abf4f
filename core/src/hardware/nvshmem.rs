//! Finds NVSHMEM's library and plugins.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::model::settings::Settings;
use crate::model::text;
use crate::sys::{shortage, sysfs};

/// What comes before the CUDA version in the names of NVIDIA's packages.
const CUDA_MARKERS: [&str; 3] = ["nvshmem/", "_cuda", "nvidia_nvshmem_cu"];
/// A lower number after a marker is NVSHMEM's own version.
const MIN_CUDA_MAJOR: u8 = 11;
/// A wheel has the library at `site-packages/nvidia/nvshmem/lib/`.
const DEPTH_IN_WHEEL: usize = 4;

/// The host library, and what led to it. It is not loaded, so that every survey can afford to look.
pub(crate) fn locate(settings: &Settings) -> Option<(PathBuf, &'static str)> {
    let name = &settings.libraries.nvshmem;
    let has_directory = name.components().count() > 1;
    if has_directory {
        if !name.is_file() {
            return None;
        }
        return Some((name.clone(), "the setting libraries.nvshmem"));
    }
    if let Some(library) = find_in_nvshmem_home(name) {
        return Some((library, "NVSHMEM_HOME"));
    }
    let library = find_in_library_path(name).or_else(|| find_in_loader_cache(name))?;
    Some((library, "the loader's path"))
}

fn find_in_nvshmem_home(name: &Path) -> Option<PathBuf> {
    let home = PathBuf::from(std::env::var_os("NVSHMEM_HOME")?);
    ["lib", "lib64"]
        .iter()
        .map(|directory| home.join(directory).join(name))
        .find(|file| file.is_file())
}

fn find_in_library_path(name: &Path) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("LD_LIBRARY_PATH")?)
        .map(|directory| directory.join(name))
        .find(|file| file.is_file())
}

/// The cache is binary, but holds each path as a C string.
fn find_in_loader_cache(name: &Path) -> Option<PathBuf> {
    let cache = std::fs::read("/etc/ld.so.cache")
        .inspect_err(shortage::note)
        .ok()?;
    cache
        .split(|byte| *byte == 0)
        .map(|string| Path::new(OsStr::from_bytes(string)))
        .find(|path| path.is_absolute() && path.ends_with(name) && path.is_file())
        .map(Path::to_owned)
}

/// The CUDA that the library was built for, such as `12.x`.
///
/// The library tells only once it has a GPU, but each of NVIDIA's packages has it in a name:
/// `nvshmem/12`, `…_cuda12-archive`, or `nvidia_nvshmem_cu12-….dist-info` beside `nvidia`.
pub(crate) fn cuda_major(library: &Path) -> Option<String> {
    let library = library.canonicalize().ok()?;
    let site_packages = library.ancestors().nth(DEPTH_IN_WHEEL).unwrap_or(&library);
    let wheels = sysfs::names(site_packages).join(" ");
    let names = format!("{} {wheels}", library.display());
    let major = CUDA_MARKERS
        .iter()
        .flat_map(|marker| names.split(marker).skip(1))
        .filter_map(|rest| rest.split(['/', '-']).next()?.parse::<u8>().ok())
        .find(|major| *major >= MIN_CUDA_MAJOR)?;
    Some(format!("{major}.x"))
}

/// The plugins beside the library, such as `bootstrap_uid`.
pub(crate) fn plugins(library: &Path) -> Vec<String> {
    let files = sysfs::names(library.parent().unwrap_or(library));
    let plugins: BTreeSet<_> = files.iter().filter_map(|file| plugin_name(file)).collect();
    plugins.into_iter().collect()
}

fn plugin_name(file: &str) -> Option<String> {
    let (name, _version) = file.strip_prefix("nvshmem_")?.split_once(".so")?;
    Some(text::slug(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_package_tells_the_cuda() {
        let told = |directories: &[&str]| {
            let root = tempfile::tempdir().unwrap();
            for directory in directories {
                std::fs::create_dir_all(root.path().join(directory)).unwrap();
            }
            cuda_major(&root.path().join(directories[0]))
        };
        assert_eq!(
            told(&["usr/lib/x86_64-linux-gnu/nvshmem/13/host.so"]).unwrap(),
            "13.x"
        );
        assert_eq!(
            told(&["a/libnvshmem-3.4.5_cuda12-archive/lib/host.so"]).unwrap(),
            "12.x"
        );
        assert_eq!(
            told(&[
                "nvidia/nvshmem/lib/host.so",
                "nvidia_nvshmem_cu13-3.4.5.dist-info"
            ])
            .unwrap(),
            "13.x"
        );
        assert_eq!(told(&["opt/nvshmem/3/lib/host.so"]), None);
    }
}
