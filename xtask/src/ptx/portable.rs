//! Rewrites nvcc's output so that it is the same on every machine and loads on older drivers.

/// The PTX ISA versions before nvcc's own, from the first that knows `sm_75`.
const OLDER_VERSIONS: [&str; 21] = [
    "6.3", "6.4", "6.5", "7.0", "7.1", "7.2", "7.3", "7.4", "7.5", "7.6", "7.7", "7.8", "8.0",
    "8.1", "8.2", "8.3", "8.4", "8.5", "8.6", "8.7", "8.8",
];

/// The architecture in `.target`, without its `sm_`.
pub fn target(ptx: &str) -> Option<&str> {
    ptx.lines().find_map(|line| line.strip_prefix(".target sm_"))?.split([',', ' ']).next()
}

/// `ptx` under each `.version`, oldest first and ending with its own.
pub fn at_each_version(ptx: &str) -> impl Iterator<Item = String> {
    let own = ptx.lines().find(|line| line.starts_with(".version ")).unwrap_or_default();
    OLDER_VERSIONS
        .iter()
        .map(move |version| ptx.replacen(own, &format!(".version {version}"), 1))
        .chain([ptx.to_owned()])
}

/// Drops the folders from `.file` lines, and the DWARF data that spells out the working folder.
/// Zeroes the hash of the source's path that nvcc puts in the names of private symbols.
pub fn without_machine_details(ptx: &str) -> String {
    let mut portable = String::new();
    let mut section = None;
    for line in ptx.lines() {
        let trimmed = line.trim();
        if let Some(name) = trimmed.strip_prefix(".section") {
            section = Some(name.trim());
        }
        match (section, trimmed.split('"').nth(1)) {
            (_, Some(path)) if trimmed.starts_with(".file") => {
                let number = trimmed.split_whitespace().nth(1).unwrap_or_default();
                let name = path.rsplit('/').next().unwrap_or(path);
                portable += &format!("\t.file\t{number} \"{name}\"");
            }
            // `.loc` lines refer to this section's labels, so each keeps an empty string.
            (Some(".debug_str"), _) if trimmed.starts_with("$L__") => {
                portable += &format!("{line}\n.b8 0");
            }
            (Some(_), _) if trimmed.starts_with(".b") || trimmed.starts_with("$L__") => continue,
            _ => portable += line.trim_end(),
        }
        portable.push('\n');
    }
    for marker in ["_INTERNAL_", "_GLOBAL__N__"] {
        let hash = portable.split_once(marker).and_then(|(_, rest)| rest.get(..8));
        if let Some(hash) = hash.filter(|hash| hash.bytes().all(|byte| byte.is_ascii_hexdigit())) {
            portable = portable.replace(&format!("{marker}{hash}"), &format!("{marker}00000000"));
        }
    }
    portable.trim_end().to_owned() + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_does_not_depend_on_the_folder() {
        let built_in = |folder: &str, hash: &str| {
            without_machine_details(&format!(
                ".global .u32 _ZN27_INTERNAL_{hash}_4_a_cu1gE;\n\t.file\t1 \"{folder}/a.cu\"\n\
                 \t.section\t.debug_info\n\t{{\n.b8 {}\n\t}}\n",
                folder.len()
            ))
        };
        let portable = built_in("/one", "3c193e71");
        assert_eq!(portable, built_in("/another", "0badf00d"));
        assert!(portable.contains(".file\t1 \"a.cu\""), "{portable}");
    }

    #[test]
    fn versions_run_from_the_oldest_to_the_original() {
        let ptx = ".version 9.0\n.target sm_90a, debug\n";
        let candidates: Vec<_> = at_each_version(ptx).collect();
        assert_eq!(candidates[0], ".version 6.3\n.target sm_90a, debug\n");
        assert_eq!(candidates.last().unwrap(), ptx);
        assert_eq!(target(ptx), Some("90a"));
    }
}
