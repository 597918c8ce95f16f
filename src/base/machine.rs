//! How much memory the process may have, and has.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

/// Where the system does not tell.
const ASSUMED_BYTES: u64 = 4 << 30;

/// Half of the machine's, or of the container's limit if that is less.
pub fn default_memory() -> u64 {
    static BYTES: LazyLock<u64> = LazyLock::new(|| least_limit(Path::new("/")) / 2);
    *BYTES
}

/// Of this process, where the system tells.
pub fn resident_bytes() -> Option<u64> {
    size_in(&fs::read_to_string("/proc/self/status").ok()?, "VmRSS:")
}

fn size_in(text: &str, label: &str) -> Option<u64> {
    let kibibytes =
        text.lines().find_map(|line| line.strip_prefix(label))?.trim().strip_suffix(" kB")?;
    kibibytes.parse::<u64>().ok()?.checked_mul(1024)
}

fn least_limit(root: &Path) -> u64 {
    let read = |path: &Path| fs::read_to_string(root.join(path)).unwrap_or_default();
    let machine = size_in(&read(Path::new("proc/meminfo")), "MemTotal:");
    let mut least = machine.unwrap_or(ASSUMED_BYTES);
    for line in read(Path::new("proc/self/cgroup")).lines() {
        let (mount, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        // Each group above binds too, and a container may see its own as the root.
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let limit = read(&Path::new(mount).join(group).join(file));
            least = least.min(limit.trim().parse().unwrap_or(u64::MAX));
        }
    }
    least
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_of_the_machine_and_all_groups_counts() {
        let root = tempfile::tempdir().unwrap();
        let limit_with = |file: &str, text: &str| {
            let file = root.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).and(fs::write(file, text)).unwrap();
            least_limit(root.path())
        };
        assert_eq!(limit_with("proc/self/cgroup", "4:memory:/docker/1\n0::/a/b\n"), ASSUMED_BYTES);
        assert_eq!(limit_with("proc/meminfo", "MemTotal:   1000 kB\n"), 1_024_000);
        assert_eq!(limit_with("sys/fs/cgroup/a/b/memory.max", "max\n"), 1_024_000);
        assert_eq!(limit_with("sys/fs/cgroup/a/memory.max", "900\n"), 900);
        assert_eq!(limit_with("sys/fs/cgroup/memory/memory.limit_in_bytes", "800\n"), 800);
    }
}
