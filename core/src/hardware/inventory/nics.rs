//! The inventory's RDMA adapters.

use rustix::fs::Access;

use crate::hardware::{pci, rdma, switches};
use crate::model::settings::Settings;
use crate::model::{Cabling, NicInfo, PortInfo, RdmaPort};
use crate::sys::sysfs;

pub(crate) fn describe(settings: &Settings, ports: &[RdmaPort], cabling: &Cabling) -> Vec<NicInfo> {
    ports
        .chunk_by(|a, b| a.device == b.device)
        .map(|ports| nic(settings, ports, cabling))
        .collect()
}

/// The adapter that has these ports, of which there is at least one.
fn nic(settings: &Settings, ports: &[RdmaPort], cabling: &Cabling) -> NicInfo {
    let sysfs_root = &settings.path.sysfs;
    let first = &ports[0];
    let directory = sysfs_root.join("class/infiniband").join(&first.device);
    let device_file = rdma::device_file(settings, &first.device);
    NicInfo {
        name: Some(first.device.clone()),
        pci: pci::describe(sysfs_root, &rdma::card_directory(settings, &first.device)),
        kind: first.kind,
        guid: first.guid.clone(),
        model: sysfs::line(directory.join("board_id")),
        firmware: sysfs::line(directory.join("fw_ver")),
        accessible: device_file
            .map(|file| rustix::fs::access(file, Access::READ_OK | Access::WRITE_OK).is_ok()),
        ports: ports
            .iter()
            .map(|port| port_info(settings, port, cabling))
            .collect(),
        ..NicInfo::default()
    }
}

fn port_info(settings: &Settings, port: &RdmaPort, cabling: &Cabling) -> PortInfo {
    PortInfo {
        port: port.port,
        link_layer: port.link_layer,
        is_active: port.is_active(),
        rate_bytes_per_second: port.rate_bytes_per_second,
        gids: rdma::gids(&rdma::directory(settings, port)),
        switch: switches::far_end(cabling, port),
    }
}
