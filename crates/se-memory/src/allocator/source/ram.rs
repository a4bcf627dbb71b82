//! How much host memory this process may use.

use std::fs;
use std::path::Path;
use std::sync::OnceLock;

use se_platform::Platform;

/// The machine's RAM, or the tightest cgroup limit over the process if that is lower.
pub(super) fn available_to_process() -> usize {
    static BYTES: OnceLock<usize> = OnceLock::new();
    *BYTES.get_or_init(|| {
        let machine = Platform::host().executor(0).map(|host| host.description().total_memory);
        let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let cgroup = cgroup_limit(Path::new("/sys/fs/cgroup"), &membership);
        machine.unwrap_or(usize::MAX).min(cgroup.unwrap_or(usize::MAX))
    })
}

/// Each line of `membership` is `id:controllers:path`. Version 2 names no controllers.
fn cgroup_limit(mount: &Path, membership: &str) -> Option<usize> {
    let limit_of = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                (mount.join("memory"), "memory.limit_in_bytes")
            }
            _ => return None,
        };
        // A parent's limit binds its children, and a container sees its own group as the root.
        let read = |group: &Path| fs::read_to_string(root.join(group).join(file)).ok();
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        groups.filter_map(|group| read(group)?.trim().parse().ok()).min()
    };
    membership.lines().filter_map(limit_of).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_of_either_cgroup_version_counts() {
        let mount = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("pod/memory.max", "5000\n"),
            ("pod/job/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "7000\n"),
        ] {
            let path = mount.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        assert_eq!(cgroup_limit(mount.path(), "0::/pod/job\n"), Some(5000));
        assert_eq!(cgroup_limit(mount.path(), "3:cpu:/pod\n4:memory:/unseen\n"), Some(7000));
        assert_eq!(cgroup_limit(mount.path(), "0::/elsewhere\nnonsense"), None);
    }
}
