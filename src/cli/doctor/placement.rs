//! The checks of the shards' cores: their governors, their NUMA nodes, and the interrupts on them.
//!
//! All of it is read from `sys` and `proc` under a root that the tests can supply.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{major, minor};

use super::Finding;
use crate::cli::output::{cell, counted};
use crate::cli::serve;

type Cores = BTreeSet<usize>;

pub fn check(root: &Path, cores: &Cores, data_dir: &Path) -> [Finding; 3] {
    let disk = data_dir.metadata().map_or(0, |it| it.dev());
    let disk = root.join(format!("sys/dev/block/{}:{}", major(disk), minor(disk)));
    [
        governor(root, cores),
        numa(root, cores, &disk),
        interrupts(root, cores),
    ]
}

fn governor(root: &Path, cores: &Cores) -> Finding {
    let file = |core| {
        root.join(format!(
            "sys/devices/system/cpu/cpu{core}/cpufreq/scaling_governor"
        ))
    };
    let governors: BTreeSet<_> = cores.iter().filter_map(|core| read(&file(core))).collect();
    if governors.is_empty() {
        return Finding::new(
            "CPU governor",
            "none: this kernel does not set the clock speed",
        );
    }
    Finding::new("CPU governor", cell(&governors)).warn_if(
        governors.iter().any(|it| it != "performance"),
        format!(
            "a core that has slowed down answers late: cpupower -c {} frequency-set -g performance",
            list(cores)
        ),
    )
}

fn numa(root: &Path, cores: &Cores, disk: &Path) -> Finding {
    let node = |dir: PathBuf| {
        let number = name(&dir).strip_prefix("node")?.parse::<usize>().ok()?;
        Some((number, read_cores(&dir.join("cpulist"))?))
    };
    let nodes: Vec<_> = entries(&root.join("sys/devices/system/node"))
        .into_iter()
        .filter_map(node)
        .collect();
    if nodes.len() < 2 {
        return Finding::new("NUMA", "one node");
    }
    let used = nodes.iter().filter(|(_, its)| !its.is_disjoint(cores));
    let used: Vec<_> = used.map(|(number, _)| *number).collect();
    let disk_node =
        of_device(disk, "numa_node").and_then(|file| read(&file)?.parse::<usize>().ok());
    let disk_node = nodes.iter().find(|(number, _)| Some(*number) == disk_node);
    let mut found = format!(
        "the shards are on node {} of {}",
        cell(&used),
        counted(nodes.len(), "node")
    );
    found.extend(disk_node.map(|(number, _)| format!(", and the disk on node {number}")));
    let best = disk_node.or(nodes
        .iter()
        .max_by_key(|(_, its)| its.intersection(cores).count()));
    let (best, its_cores) = best.expect("there are nodes");
    Finding::new("NUMA", found).warn_if(
        used != [*best],
        format!(
            "records that cross nodes are slower: if one node's cores are enough, give --cores {}",
            list(its_cores)
        ),
    )
}

/// Only the network's. The kernel gives each core its own queue of a fast disk, and they stay put.
fn interrupts(root: &Path, cores: &Cores) -> Finding {
    let (mut cards, mut targets) = (Vec::new(), Vec::new());
    for card in entries(&root.join("sys/class/net")) {
        let is_down = read(&card.join("operstate")).is_some_and(|it| it == "down");
        if let Some(numbers) = of_device(&card, "msi_irqs").filter(|_| !is_down) {
            let target = |it: &PathBuf| {
                read_cores(&root.join(format!("proc/irq/{}/effective_affinity_list", name(it))))
            };
            targets.extend(entries(&numbers).iter().filter_map(target));
            cards.push(name(&card));
        }
    }
    if targets.is_empty() {
        return Finding::new(
            "interrupts",
            "no network card with interrupts of its own is visible",
        );
    }
    let hit: Cores = targets.iter().flatten().copied().collect();
    let online = read_cores(&root.join("sys/devices/system/cpu/online")).unwrap_or_default();
    let spare = &online - cores;
    let found = format!(
        "{} of {}, on core {}",
        counted(targets.len(), "interrupt"),
        cell(&cards),
        list(&hit)
    );
    Finding::new("interrupts", found)
        .warn_if(
            !spare.is_empty() && !hit.is_disjoint(cores),
            format!(
                "they interrupt shards though other cores are free: write {} to /proc/irq/N/smp_affinity_list for each, or give irqbalance IRQBALANCE_BANNED_CPULIST={}",
                list(&spare),
                list(cores)
            ),
        )
        .warn_if(
            hit.len() == 1 && cores.len() > 1 && hit.is_subset(cores),
            "one shard bears them all: spread them with irqbalance (and ethtool -L, for more queues), or leave that core out of --cores",
        )
}

/// The file of this name that belongs to a device, or to the nearest of its parents.
fn of_device(device: &Path, file: &str) -> Option<PathBuf> {
    let device = device.canonicalize().ok()?;
    device
        .ancestors()
        .map(|dir| dir.join(file))
        .find(|it| it.exists())
}

fn entries(dir: &Path) -> BTreeSet<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).collect()
}

fn name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}

fn read(file: &Path) -> Option<String> {
    Some(fs::read_to_string(file).ok()?.trim().into())
}

fn read_cores(file: &Path) -> Option<Cores> {
    Some(serve::cores(&read(file)?).ok()?.0.into_iter().collect())
}

/// As `--cores` and the kernel take it: 0,2-5.
fn list(cores: &Cores) -> String {
    let cores = Vec::from_iter(cores);
    cell(cores.chunk_by(|a, b| **a + 1 == **b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two nodes of four cores, with the disk on the second, and a card with two interrupts.
    fn machine(interrupted: [&str; 2]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("sys/devices/system/cpu/online", "0-7"),
            (
                "sys/devices/system/cpu/cpu0/cpufreq/scaling_governor",
                "powersave",
            ),
            (
                "sys/devices/system/cpu/cpu4/cpufreq/scaling_governor",
                "performance",
            ),
            ("sys/devices/system/node/node0/cpulist", "0-3"),
            ("sys/devices/system/node/node1/cpulist", "4-7"),
            ("sys/devices/controller/numa_node", "1"),
            ("sys/devices/controller/disk/size", "1"),
            ("sys/class/net/lo/operstate", "unknown"),
            ("sys/class/net/eth0/msi_irqs/30", "msix"),
            ("sys/class/net/eth0/msi_irqs/31", "msix"),
            ("proc/irq/30/effective_affinity_list", interrupted[0]),
            ("proc/irq/31/effective_affinity_list", interrupted[1]),
        ] {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        root
    }

    #[test]
    fn each_misplacement_gets_its_change_and_a_good_placement_none() {
        for (cores, interrupted, changes) in [
            (4..=7, ["0", "1"], [None, None, None]),
            (
                0..=3,
                ["4", "5"],
                [Some("cpupower -c 0-3"), Some("--cores 4-7"), None],
            ),
            (4..=6, ["4", "1"], [None, None, Some("write 0-3,7 to")]),
            (
                0..=7,
                ["2", "2"],
                [Some("-c 0-7"), Some("--cores 4-7"), Some("one shard")],
            ),
            (
                0..=7,
                ["2", "3"],
                [Some("-c 0-7"), Some("--cores 4-7"), None],
            ),
        ] {
            let (machine, cores) = (machine(interrupted), cores.collect());
            let (root, disk) = (
                machine.path(),
                machine.path().join("sys/devices/controller/disk"),
            );
            let findings = [
                governor(root, &cores),
                numa(root, &cores, &disk),
                interrupts(root, &cores),
            ];
            for (finding, change) in findings.iter().zip(changes) {
                match (&finding.change, change) {
                    (Some(given), Some(wanted)) => assert!(given.contains(wanted), "{given}"),
                    (given, wanted) => assert_eq!(given.as_deref(), wanted, "{cores:?}"),
                }
            }
        }
    }
}
