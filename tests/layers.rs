//! Crates and their files depend on each other only as `docs/architecture.md` says.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use syn::UseTree;
use syn::visit::Visit;

/// A group may use itself and the groups before it.
const GROUPS: [&str; 11] = [
    "base",
    "rules",
    "net",
    "blind",
    "keys",
    "inspect",
    "compiler",
    "middlebox",
    "endpoint",
    "bins",
    "dev",
];

/// Groups that must not use an earlier one.
const APART: [(&str, &str); 4] =
    [("net", "rules"), ("keys", "blind"), ("endpoint", "middlebox"), ("compiler", "net")];

struct Package {
    group: String,
    sources: PathBuf,
    /// The package's direct dependencies, without its dev-dependencies.
    uses: Vec<String>,
}

fn packages() -> BTreeMap<String, Package> {
    let arguments = ["metadata", "--format-version=1", "--no-deps", "--offline"];
    let output = Command::new(env!("CARGO")).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let package = |package: &Value| {
        let manifest = text(&package["manifest_path"]);
        let group = match package["name"].as_str() {
            Some("blindbox") => "endpoint",
            _ => Path::new(&manifest).iter().nth_back(2).unwrap().to_str().unwrap(),
        };
        let all = package["dependencies"].as_array().unwrap().iter();
        let uses =
            all.filter(|each| each["kind"] != "dev").map(|each| text(&each["name"])).collect();
        let sources = Path::new(&manifest).with_file_name("src");
        (text(&package["name"]), Package { group: group.into(), sources, uses })
    };
    metadata["packages"].as_array().unwrap().iter().map(package).collect()
}

#[test]
fn a_group_uses_only_the_groups_before_it() {
    let packages = packages();
    let rank = |group: &str| GROUPS.iter().position(|known| *known == group).expect(group);
    for (name, Package { group, uses, .. }) in &packages {
        for (used, other) in uses.iter().filter_map(|used| packages.get_key_value(used)) {
            let theirs = &other.group;
            let is_allowed = rank(theirs) <= rank(group) && !APART.contains(&(group, theirs));
            assert!(is_allowed, "{name} in {group} must not use {used} in {theirs}");
        }
    }
}

#[test]
fn each_program_links_only_what_its_job_needs() {
    let packages = packages();
    let linked = |program: &str| {
        let (mut found, mut waiting) = (BTreeSet::new(), packages[program].uses.clone());
        while let Some(name) = waiting.pop() {
            if found.insert(name.clone()) {
                waiting.extend(packages.get(&name).into_iter().flat_map(|used| used.uses.clone()));
            }
        }
        found
    };
    assert!(linked("bb-mbox").contains("hyper"));
    for (program, unwanted) in [
        ("bb-trusted", &["hyper", "h2", "bb-compiler"][..]),
        ("bb-rules", &["hyper", "h2"]),
        ("bb-proxy", &["bb-compiler"]),
    ] {
        let linked = linked(program);
        assert!(unwanted.iter().all(|name| !linked.contains(*name)), "{program} links {linked:?}");
    }
}

/// A path in Rust code, such as a module's from its crate's root.
type Names = Vec<String>;

/// The paths in one file. Those in its inline modules, which are tests, are left out.
#[derive(Default)]
struct Paths {
    imported: Vec<Names>,
    inline: Vec<Names>,
    prefix: Names,
}

impl Visit<'_> for Paths {
    fn visit_item_mod(&mut self, _: &syn::ItemMod) {}

    fn visit_path(&mut self, path: &syn::Path) {
        self.inline.push(path.segments.iter().map(|each| each.ident.to_string()).collect());
        syn::visit::visit_path(self, path);
    }

    fn visit_use_tree(&mut self, tree: &UseTree) {
        let outer = self.prefix.len();
        self.prefix.extend(match tree {
            UseTree::Path(path) => Some(path.ident.to_string()),
            UseTree::Name(name) => Some(name.ident.to_string()),
            UseTree::Rename(rename) => Some(rename.ident.to_string()),
            UseTree::Glob(_) | UseTree::Group(_) => None,
        });
        match tree {
            UseTree::Name(_) | UseTree::Glob(_) => self.imported.push(self.prefix.clone()),
            // The old name may be the file's own too, and `resolve` would follow it for ever.
            UseTree::Rename(_) => self.inline.push(self.prefix.clone()),
            UseTree::Path(_) | UseTree::Group(_) => {}
        }
        syn::visit::visit_use_tree(self, tree);
        self.prefix.truncate(outer);
    }
}

/// The module that defines what `path` names in `module`. For another crate's item, the last one on the way.
fn resolve(files: &BTreeMap<Names, Paths>, mut module: Names, path: &[String]) -> Names {
    for (nth, name) in path.iter().enumerate() {
        match name.as_str() {
            "crate" => module.clear(),
            "super" => _ = module.pop(),
            _ if files.contains_key(&[&module, &path[nth..=nth]].concat()) => {
                module.push(name.clone())
            }
            _ => {
                let import = files[&module].imported.iter().find(|path| path.last() == Some(name));
                let Some(import) = import.filter(|_| nth > 0) else { break };
                return resolve(files, module, import);
            }
        }
    }
    module
}

#[test]
fn no_files_import_each_other_in_a_circle_but_a_module_and_its_children() {
    for (name, Package { sources, .. }) in packages() {
        let mut files = BTreeMap::<Names, Paths>::new();
        let pattern = glob::Pattern::escape(sources.to_str().unwrap()) + "/**/*.rs";
        for file in glob::glob(&pattern).unwrap().map(Result::unwrap) {
            let stem = file.strip_prefix(&sources).unwrap().with_extension("");
            let names = stem.iter().map(|name| name.to_str().unwrap().to_owned());
            let module = names.filter(|name| !["lib", "main", "mod"].contains(&name.as_str()));
            let syntax = syn::parse_file(&std::fs::read_to_string(&file).unwrap()).unwrap();
            files.entry(module.collect()).or_default().visit_file(&syntax);
        }
        assert!(!files.is_empty(), "{name} has no sources");
        let mut edges = BTreeSet::new();
        for (from, paths) in &files {
            let all = paths.imported.iter().chain(&paths.inline);
            edges.extend(all.map(|path| (from.clone(), resolve(&files, from.clone(), path))));
        }
        edges.retain(|(from, to)| !from.starts_with(to) && !to.starts_with(from));
        // An import on a circle both follows one and leads to one.
        for _ in 0..files.len() {
            let (users, used): (BTreeSet<_>, BTreeSet<_>) = edges.iter().cloned().unzip();
            edges.retain(|(from, to)| used.contains(from) && users.contains(to));
        }
        assert!(edges.is_empty(), "{name} has a circle among these imports: {edges:?}");
    }
}
