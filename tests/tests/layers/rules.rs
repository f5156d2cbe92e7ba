//! The rules. Each returns a line for every place that breaks it.

use std::collections::{BTreeMap, BTreeSet};

use crate::source::Source;

const MAX_IMPL_FILES: usize = 3;
const ROOT: &str = "the crate root";

/// The top-level folder or file that a file belongs to.
fn top_of(file: &str) -> &str {
    match file {
        "lib.rs" | "main.rs" => ROOT,
        _ => file.split(['/', '.']).next().unwrap(),
    }
}

/// Every top-level folder or file is one of `layers`, and names only itself and earlier ones, each
/// by its own path.
pub fn layering(source: &Source, layers: &[&str]) -> BTreeSet<String> {
    let rank = |name: &str| layers.iter().position(|layer| *layer == name);
    let tops = BTreeSet::from_iter(source.files.iter().map(|file| top_of(file)));
    let unlisted = tops.iter().filter(|top| **top != ROOT && rank(top).is_none());
    let mut faults = BTreeSet::from_iter(unlisted.map(|top| format!("{top} is in no layer")));
    for mention in source.mentions.iter().filter(|mention| top_of(&mention.file) != ROOT) {
        let Some(path) = source.absolute(mention) else { continue };
        let (file, written) = (&mention.file, mention.path.join("::"));
        let Some(to) = path.first().filter(|to| tops.contains(to.as_str())) else {
            faults.insert(format!("{file} imports {written} through the crate root"));
            continue;
        };
        if rank(top_of(file)).zip(rank(to)).is_some_and(|(own, other)| other > own) {
            faults.insert(format!("{file} imports {written} from a higher layer"));
        }
    }
    faults
}

/// No type has `impl` blocks, its own or of traits, in more than [`MAX_IMPL_FILES`] files.
pub fn spread_types(source: &Source) -> BTreeSet<String> {
    let mut files: BTreeMap<String, BTreeSet<&str>> = BTreeMap::new();
    for block in &source.impls {
        if let Some(path) = source.type_of(block) {
            files.entry(path.join("::")).or_default().insert(&block.file);
        }
    }
    let spread = files.into_iter().filter(|(_, files)| files.len() > MAX_IMPL_FILES);
    spread.map(|(name, files)| format!("{name} has impl blocks in {files:?}")).collect()
}

/// No top-level module imports itself by way of others. A name that the root re-exports counts as
/// an import of the module that the root has it from.
pub fn circles(source: &Source) -> BTreeSet<String> {
    let mut imports: BTreeMap<(String, String), &str> = BTreeMap::new();
    for mention in &source.mentions {
        let Some(name) = source.absolute(mention).and_then(|path| path.first().cloned()) else {
            continue;
        };
        let to = match source.is_module(std::slice::from_ref(&name)) {
            true => name,
            false => source.origin_in_root(&name).unwrap_or(ROOT.into()),
        };
        imports.insert((top_of(&mention.file).into(), to), &mention.file);
    }
    let reaches = |from: &str, goal: &str| {
        let (mut seen, mut next) = (BTreeSet::new(), vec![from]);
        while let Some(module) = next.pop() {
            if seen.insert(module) {
                next.extend(imports.keys().filter(|(by, _)| by == module).map(|(_, to)| &**to));
            }
        }
        seen.contains(goal)
    };
    let circular = imports.iter().filter(|((from, to), _)| from != to && reaches(to, from));
    circular.map(|((from, to), file)| format!("{file} imports {to}, which needs {from}")).collect()
}
