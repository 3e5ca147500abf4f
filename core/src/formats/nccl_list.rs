//! Reads a list of adapters or interfaces as NCCL does, such as the value of `NCCL_IB_HCA`.

/// An adapter's port or a network interface that the node has.
pub(crate) struct Device<'a> {
    pub name: &'a str,
    pub port: u8,
}

/// Comma-separated entries of the form `name[:port]`, where the name is a prefix.
pub(crate) struct NcclList<'a> {
    entries: Vec<&'a str>,
    /// After a leading `^`, the entries say what not to use.
    is_exclusion: bool,
    /// After a leading `=`, names must match whole.
    is_exact: bool,
}

impl<'a> NcclList<'a> {
    pub fn parse(text: &'a str) -> Self {
        let is_exclusion = text.starts_with('^');
        let text = text.strip_prefix('^').unwrap_or(text);
        let is_exact = text.starts_with('=');
        let text = text.strip_prefix('=').unwrap_or(text);
        Self {
            entries: text.split(',').filter(|entry| !entry.is_empty()).collect(),
            is_exclusion,
            is_exact,
        }
    }

    /// Whether it leaves NCCL none of `devices`. An empty list restricts nothing.
    pub fn selects_nothing(&self, devices: &[Device]) -> bool {
        !self.entries.is_empty() && !devices.iter().any(|device| self.selects(device))
    }

    /// The entries that ask for something that is not among `devices`.
    pub fn absent_entries(&self, devices: &[Device]) -> Vec<&'a str> {
        if self.is_exclusion {
            return Vec::new();
        }
        let mut absent = self.entries.clone();
        absent.retain(|entry| !devices.iter().any(|device| self.matches(entry, device)));
        absent
    }

    fn selects(&self, device: &Device) -> bool {
        let is_listed = self.entries.iter().any(|entry| self.matches(entry, device));
        if self.is_exclusion {
            !is_listed
        } else {
            is_listed
        }
    }

    fn matches(&self, entry: &str, device: &Device) -> bool {
        let mut parts = entry.split(':');
        let name = parts.next().unwrap_or_default();
        let port = parts.next().unwrap_or_default();
        let name_matches = if self.is_exact {
            device.name == name
        } else {
            device.name.starts_with(name)
        };
        let port_matches = port.is_empty() || port.parse() == Ok(device.port);
        name_matches && port_matches
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_read_as_nccl_reads_them() {
        let devices = ["mlx5_10", "mlx5_2"].map(|name| Device { name, port: 1 });
        for (text, absent, selects_nothing) in [
            ("mlx5", vec![], false),
            ("mlx5_1", vec![], false),
            ("=mlx5_2:1", vec![], false),
            ("^mlx5_2,absent", vec![], false),
            ("", vec![], false),
            ("=mlx5_1,mlx5_2", vec!["mlx5_1"], false),
            ("mlx5_2:2", vec!["mlx5_2:2"], true),
            ("^mlx5", vec![], true),
        ] {
            let list = NcclList::parse(text);
            assert_eq!(list.absent_entries(&devices), absent, "{text}");
            assert_eq!(list.selects_nothing(&devices), selects_nothing, "{text}");
        }
    }
}
