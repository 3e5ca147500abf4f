//! Which machine this is, as its firmware tells.

use crate::model::settings::Settings;
use crate::model::text;
use crate::sys::sysfs;

/// The files of DMI, and what people call each.
const FACTS: [(&str, &str); 8] = [
    ("sys_vendor", "vendor"),
    ("product_name", "product"),
    ("product_serial", "serial number"),
    ("chassis_serial", "chassis serial number"),
    ("chassis_asset_tag", "asset tag"),
    ("board_name", "board"),
    ("board_serial", "board serial number"),
    ("bios_version", "BIOS"),
];

/// The machine's maker, model, serial numbers and BIOS, each with its name for people.
///
/// What cannot be read is left out. Only root may read the serial numbers, so they are in no snapshot.
pub fn chassis(settings: &Settings) -> Vec<(&'static str, String)> {
    let dmi = settings.path.sysfs.join("class/dmi/id");
    let read = |(file, name): &(&str, &'static str)| {
        Some((*name, text::one_line(&sysfs::text(dmi.join(file))?)))
    };
    let facts = FACTS.iter().filter_map(read);
    facts.filter(|(_, value)| !value.is_empty()).collect()
}
