//! The project's own code that a task rests on: its scripts and modules, and what those import.

use std::{
    collections::BTreeSet,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use wf_proto::Hash;

const CODE_EXTENSIONS: [&str; 13] =
    ["sh", "bash", "py", "js", "mjs", "cjs", "ts", "rb", "pl", "R", "awk", "jq", "sql"];

/// Where Python would look for `module`, under each of `bases`.
pub fn module_files(module: &str, bases: &[&Path]) -> Vec<PathBuf> {
    let module = module.replace('.', "/");
    bases
        .iter()
        .flat_map(|base| [base.join(format!("{module}.py")), base.join(&module).join("__init__.py")])
        .collect()
}

/// The files that a command runs, as in `./build`, `cd tools && timeout 9 python3 -u report.py` or `python3 -m report`.
pub(super) fn scripts_run_by(command: &str, mut folder: PathBuf) -> Vec<PathBuf> {
    const INTERPRETERS: [&str; 8] = ["bash", "sh", "source", ".", "node", "ruby", "perl", "Rscript"];
    let is_interpreter = |word: &&str| {
        let name = word.rsplit('/').next().unwrap_or_default();
        INTERPRETERS.contains(&name) || name.starts_with("python")
    };
    let mut found = Vec::new();
    for simple in command.split([';', '|', '&', '(', ')', '\n']) {
        let words: Vec<&str> =
            simple.split_whitespace().map(|word| word.trim_matches(['"', '\'', '<'])).collect();
        let arguments = words.iter().position(is_interpreter).map_or(&[][..], |at| &words[at + 1..]);
        if let ["cd", inside] = words[..] {
            folder.push(inside);
        } else if let Some(["-m", module]) = arguments.windows(2).find(|pair| pair[0] == "-m") {
            found.extend(
                [module.to_string(), format!("{module}.__main__")]
                    .iter()
                    .flat_map(|name| module_files(name, &[&folder])),
            );
        } else {
            let named = words
                .iter()
                .take(1)
                .chain(arguments)
                .filter(|word| word.contains(['.', '/']) && !word.starts_with('/'));
            found.extend(named.map(|word| folder.join(word)).find(|file| is_code(file)));
        }
    }
    found
}

/// Digests of the scripts that `words` name, from `folder`.
pub fn named_code<'w>(words: impl Iterator<Item = &'w str>, folder: &Path) -> Vec<u64> {
    code_digest(words.map(|word| folder.join(word)).filter(|file| is_code(file)).collect(), &[folder])
}

/// Other files that a command names may be its own output.
fn is_code(file: &Path) -> bool {
    let has_extension =
        file.extension().is_some_and(|extension| CODE_EXTENSIONS.iter().any(|known| extension == *known));
    file.metadata()
        .is_ok_and(|about| about.is_file() && (has_extension || about.permissions().mode() & 0o100 != 0))
}

/// Of [`with_imports`].
pub fn code_digest(files: Vec<PathBuf>, bases: &[&Path]) -> Vec<u64> {
    with_imports(files, bases).into_iter().map(|(_, digest)| digest).collect()
}

/// Those of `files` that exist, and the modules under `bases` that the Python files among them import, directly or not.
/// Each comes with a digest of its bytes.
pub fn with_imports(mut files: Vec<PathBuf>, bases: &[&Path]) -> Vec<(PathBuf, u64)> {
    let (mut seen, mut found) = (BTreeSet::new(), Vec::new());
    while let Some(file) = files.pop() {
        let Some(bytes) = seen.insert(file.clone()).then(|| std::fs::read(&file).ok()).flatten() else {
            continue;
        };
        if file.extension().is_some_and(|extension| extension == "py") {
            files.extend(imported_files(&String::from_utf8_lossy(&bytes), &file, bases));
        }
        found.push((file, Hash::short(&bytes)));
    }
    found
}

/// More than are there: any name that is imported may be a module, and so may each package around it.
fn imported_files(source: &str, file: &Path, bases: &[&Path]) -> Vec<PathBuf> {
    let import = pattern!(
        r"(?m)(?:^|[;:])[ \t]*(?:from[ \t]+(\.*)([\w.]*)[ \t]+)?import[ \t]+(\([^)]*\)|(?:\\\r?\n|[^\n;#])+)"
    );
    let mut files = Vec::new();
    for found in import.captures_iter(source) {
        let [dots, package, names] = [1, 2, 3].map(|group| found.get(group).map_or("", |text| text.as_str()));
        let beside = file.ancestors().nth(dots.len().max(1));
        let bases: Vec<&Path> =
            beside.into_iter().chain(bases.iter().copied().filter(|_| dots.is_empty())).collect();
        for name in
            names.split(|c: char| !c.is_alphanumeric() && !"_.*".contains(c)).filter(|name| !name.is_empty())
        {
            let module = format!("{package}.{name}.");
            let module = module.trim_start_matches('.');
            files.extend(module.match_indices('.').flat_map(|(end, _)| module_files(&module[..end], &bases)));
        }
    }
    files
}
