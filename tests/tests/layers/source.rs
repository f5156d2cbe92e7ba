//! Reads a crate's source, and works out what its names refer to.
//!
//! Modules under `#[cfg(test)]` are left out. All others are read, whatever their features.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Item, ItemMod, Macro, Type, UseTree, Visibility};

/// The segments of a path. An absolute path starts below the crate root.
pub type Segments = Vec<String>;

/// A path as a file writes it, with the module in which it stands.
#[derive(Clone)]
pub struct Mention {
    pub file: String,
    pub module: Segments,
    pub path: Segments,
}

#[derive(Default)]
pub struct Source {
    /// These paths are relative to `src`.
    pub files: BTreeSet<String>,
    /// Every path in a `use`, in code, and in the arguments of a macro.
    pub mentions: Vec<Mention>,
    /// The type of every `impl` block.
    pub impls: Vec<Mention>,
    modules: BTreeSet<Segments>,
    /// The structs, enums and unions.
    types: BTreeSet<Segments>,
    /// What each name stands for that a `use` or a `type` brings into a module.
    aliases: BTreeMap<Segments, Mention>,
    globs: Vec<Mention>,
}

impl Source {
    /// Follows the `mod` lines from the root. `read` gives the text of a file, if there is one.
    pub fn read(read: &dyn Fn(&str) -> Option<String>) -> Self {
        let mut source = Self::default();
        let mut reader = Reader { source: &mut source, read, file: String::new(), module: vec![] };
        reader.read_either(["lib.rs".into(), "main.rs".into()]);
        source
    }

    pub fn is_module(&self, path: &[String]) -> bool {
        self.modules.contains(path)
    }

    /// The struct, enum or union of this crate that a path leads to.
    pub fn type_of(&self, mention: &Mention) -> Option<Segments> {
        self.resolve(&self.absolute(mention)?).filter(|path| self.types.contains(path))
    }

    /// Makes a path absolute, and follows no `use`. Returns `None` if it leaves the crate.
    pub fn absolute(&self, Mention { module, path, .. }: &Mention) -> Option<Segments> {
        let supers = path.iter().take_while(|segment| *segment == "super").count();
        match path.first()?.as_str() {
            "crate" => Some(path[1..].to_vec()),
            "self" => Some([module, &path[1..]].concat()),
            "super" => Some([&module[..module.len() - supers], &path[supers..]].concat()),
            _ => self.lookup(module, &path[0], 0).map(|_| [&module[..], path].concat()),
        }
    }

    /// Follows every `use` on an absolute path. Returns `None` if that leaves the crate.
    pub fn resolve(&self, path: &[String]) -> Option<Segments> {
        self.walk(Vec::new(), path, 0)
    }

    fn walk(&self, from: Segments, path: &[String], depth: usize) -> Option<Segments> {
        path.iter().try_fold(from, |mut at, name| match name.as_str() {
            "crate" => Some(Vec::new()),
            "self" => Some(at),
            "super" => at.pop().map(|_| at),
            _ => self.lookup(&at, name, depth),
        })
    }

    /// Finds the module or the type that a name stands for in a module.
    fn lookup(&self, module: &[String], name: &String, depth: usize) -> Option<Segments> {
        let path = [module, std::slice::from_ref(name)].concat();
        let follow = |to: &Mention| self.walk(to.module.clone(), &to.path, depth + 1);
        if self.modules.contains(&path) || self.types.contains(&path) {
            Some(path)
        } else if depth > 8 {
            // Globs may import each other.
            None
        } else if let Some(alias) = self.aliases.get(&path) {
            follow(alias)
        } else {
            let globs = self.globs.iter().filter(|glob| glob.module == module);
            globs.filter_map(follow).find_map(|from| self.lookup(&from, name, depth + 1))
        }
    }

    /// The top-level module from which the root has a name, or `None` if the root defines it.
    pub fn origin_in_root(&self, name: &String) -> Option<String> {
        let origin = |to: &Mention| self.absolute(to).and_then(|path| path.first().cloned());
        match self.aliases.get(std::slice::from_ref(name)) {
            Some(alias) => Some(origin(alias).unwrap_or_default()),
            None => self.resolve(std::slice::from_ref(name))?.into_iter().rev().skip(1).last(),
        }
    }
}

struct Reader<'a> {
    source: &'a mut Source,
    read: &'a dyn Fn(&str) -> Option<String>,
    file: String,
    module: Segments,
}

impl Reader<'_> {
    fn read_either(&mut self, files: [String; 2]) {
        let found = files.iter().find_map(|file| Some((file.clone(), (self.read)(file)?)));
        let (file, text) = found.unwrap_or_else(|| panic!("neither of {files:?} exists"));
        let syntax = syn::parse_file(&text).unwrap_or_else(|error| panic!("{file}: {error}"));
        self.source.files.insert(file.clone());
        let outer = std::mem::replace(&mut self.file, file);
        self.visit_file(&syntax);
        self.file = outer;
    }

    fn mention(&self, path: Segments) -> Mention {
        Mention { file: self.file.clone(), module: self.module.clone(), path }
    }

    fn child(&self, name: impl ToString) -> Segments {
        [self.module.clone(), vec![name.to_string()]].concat()
    }

    fn read_use(&mut self, tree: &UseTree, mut path: Segments) {
        let (name, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.read_use(&step.tree, path);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.read_use(tree, path.clone()));
            }
            UseTree::Glob(_) => {
                self.source.globs.push(self.mention(path.clone()));
                return self.source.mentions.push(self.mention(path));
            }
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
        };
        path.extend((name != "self").then(|| name.to_string()));
        let alias = self.child(alias.unwrap_or_else(|| path[path.len() - 1].clone()));
        self.source.aliases.insert(alias, self.mention(path.clone()));
        self.source.mentions.push(self.mention(path));
    }

    /// A macro's arguments need not be Rust, so a path there is any run of names joined by `::`.
    fn read_tokens(&mut self, tokens: TokenStream) {
        let (mut paths, mut colons): (Vec<Segments>, _) = (vec![Vec::new()], 0);
        for token in tokens {
            match &token {
                TokenTree::Ident(name) if colons == 2 => {
                    paths.last_mut().unwrap().push(name.to_string());
                }
                TokenTree::Ident(name) => paths.push(vec![name.to_string()]),
                TokenTree::Group(group) => self.read_tokens(group.stream()),
                _ => {}
            }
            let is_colon = matches!(token, TokenTree::Punct(mark) if mark.as_char() == ':');
            colons = if is_colon { colons + 1 } else { 0 };
        }
        for path in paths.into_iter().filter(|path| path.len() > 1) {
            self.source.mentions.push(self.mention(path));
        }
    }
}

impl Visit<'_> for Reader<'_> {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Use(item) => self.read_use(&item.tree, Vec::new()),
            Item::Struct(item) => drop(self.source.types.insert(self.child(&item.ident))),
            Item::Enum(item) => drop(self.source.types.insert(self.child(&item.ident))),
            Item::Union(item) => drop(self.source.types.insert(self.child(&item.ident))),
            Item::Type(item) => {
                let alias = self.mention(path_of(&item.ty));
                self.source.aliases.insert(self.child(&item.ident), alias);
            }
            Item::Impl(item) => self.source.impls.push(self.mention(path_of(&item.self_ty))),
            _ => {}
        }
        visit::visit_item(self, item);
    }

    fn visit_item_mod(&mut self, item: &ItemMod) {
        if item.attrs.iter().any(is_only_for_tests) {
            return;
        }
        self.module.push(item.ident.to_string());
        self.source.modules.insert(self.module.clone());
        let stem = self.module.join("/");
        match item.content {
            Some(_) => visit::visit_item_mod(self, item),
            None => self.read_either([format!("{stem}.rs"), format!("{stem}/mod.rs")]),
        }
        self.module.pop();
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.source.mentions.push(self.mention(segments(path)));
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &Macro) {
        self.read_tokens(call.tokens.clone());
        visit::visit_macro(self, call);
    }

    /// `pub(in crate::a)` imports nothing.
    fn visit_visibility(&mut self, _: &Visibility) {}
}

fn segments(path: &syn::Path) -> Segments {
    path.segments.iter().map(|segment| segment.ident.to_string()).collect()
}

/// The path of a named type, or of a reference to one. Any other type has an empty path.
fn path_of(of: &Type) -> Segments {
    match of {
        Type::Path(named) => segments(&named.path),
        Type::Reference(reference) => path_of(&reference.elem),
        _ => Vec::new(),
    }
}

fn is_only_for_tests(attribute: &Attribute) -> bool {
    let list = attribute.meta.require_list().ok().filter(|list| list.path.is_ident("cfg"));
    let condition = list.map(|list| list.tokens.to_string().replace(' ', ""));
    condition.is_some_and(|condition| condition == "test" || condition.starts_with("all(test,"))
}
