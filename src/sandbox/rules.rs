//! Ordered path rules, and their translation into Landlock grants.
//!
//! Landlock can only allow a whole tree. So a directory with a restricted descendant is *split*:
//! each of its other entries is granted separately, and no entry can be created or removed in it.

use super::file_system::{FileKind, FileSystem};
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::path::{Path, PathBuf};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    None,
    /// The names of directory entries only.
    List,
    /// Includes execution.
    Read,
    /// Includes creation, removal, and connections to Unix sockets.
    Write,
}

/// How a rule changes the access that the rules before it give.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Effect {
    Set(Access),
    AtLeast(Access),
    AtMost(Access),
}

/// Each rule applies to the tree below a resolved path.
#[derive(Default)]
pub struct Rules {
    /// Each effect is stored with its sequence number.
    effects_by_path: BTreeMap<PathBuf, Vec<(usize, Effect)>>,
    rule_count: usize,
}

impl Rules {
    pub fn push(&mut self, path: PathBuf, effect: Effect) {
        let effects = self.effects_by_path.entry(path).or_default();
        effects.push((self.rule_count, effect));
        self.rule_count += 1;
    }

    pub fn get_access(&self, path: &Path) -> Access {
        let lists = path
            .ancestors()
            .filter_map(|ancestor| self.effects_by_path.get(ancestor));
        let mut effects: Vec<_> = lists.flatten().collect();
        effects.sort_by_key(|(sequence_number, _)| *sequence_number);
        effects
            .iter()
            .fold(Access::None, |access, (_, effect)| match *effect {
                Effect::Set(new_access) => new_access,
                Effect::AtLeast(minimum) => access.max(minimum),
                Effect::AtMost(maximum) => access.min(maximum),
            })
    }

    /// Returns the most restricted path below `directory`, if it has less access than `directory`.
    pub fn find_restricted_descendant(&self, directory: &Path) -> Option<(Access, &Path)> {
        let following = self
            .effects_by_path
            .range::<Path, _>((Excluded(directory), Unbounded));
        following
            .take_while(|(path, _)| path.starts_with(directory))
            .map(|(path, _)| (self.get_access(path), path.as_path()))
            .min()
            .filter(|(access, _)| *access < self.get_access(directory))
    }

    /// Returns grants that allow no more than the rules do, apart from `Access::List`.
    pub fn list_grants(&self, file_system: &dyn FileSystem) -> Vec<(PathBuf, Access)> {
        let with_access = |path: &PathBuf| (path.clone(), self.get_access(path));
        let mut pending: Vec<_> = self.effects_by_path.keys().map(with_access).collect();
        pending.retain(|(_, access)| *access > Access::None);
        let mut grants = Vec::new();
        while let Some((path, access)) = pending.pop() {
            if matches!(
                file_system.get_kind(&path),
                None | Some(FileKind::Symlink(_))
            ) {
                continue;
            }
            let Some((lowest_access, _)) = self.find_restricted_descendant(&path) else {
                grants.push((path, access));
                continue;
            };
            let mut entries = file_system.list_directory(&path);
            entries.retain(|entry| !self.effects_by_path.contains_key(entry));
            pending.extend(entries.into_iter().map(|entry| (entry, access)));
            grants.push((path, lowest_access.max(Access::List)));
        }
        grants
    }
}

/// Returns the access that the kernel derives from `grants`.
#[cfg(test)]
pub fn get_granted_access(grants: &[(PathBuf, Access)], path: &Path) -> Access {
    let covering = grants
        .iter()
        .filter(|(granted, _)| path.starts_with(granted));
    covering
        .map(|(_, access)| *access)
        .max()
        .unwrap_or(Access::None)
}

#[test]
fn grants_match_random_rules_for_files_and_never_exceed_them() {
    let files = ["/a/a/a", "/a/a/b", "/a/b", "/a.b", "/b/a", "/b/b/a"];
    let paths = [&files[..], &["/", "/a", "/a/a", "/b", "/b/b", "/a/missing"]].concat();
    let file_system = super::file_system::FakeFileSystem::new(&files);
    crate::util::seeded::check_property(|random| {
        let mut rules = Rules::default();
        for _ in 0..random.generate_below(8) {
            let access = [Access::None, Access::Read, Access::Write][random.generate_below(3)];
            let effect = [Effect::Set, Effect::AtLeast, Effect::AtMost][random.generate_below(3)];
            rules.push(random.choose_item(&paths).into(), effect(access));
        }
        let grants = rules.list_grants(&file_system);
        for path in &paths {
            let [granted, expected] = [
                get_granted_access(&grants, Path::new(path)),
                rules.get_access(Path::new(path)),
            ]
            .map(|access| access.max(Access::List));
            assert!(granted <= expected, "{path}: {grants:?}");
            assert!(
                granted == expected || !files.contains(path),
                "{path}: {grants:?}"
            );
        }
    });
}
