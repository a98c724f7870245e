//! `--help` and `wf completions`.

use crate::support::Sandbox;

/// Checks the help of `command`, and of all below it. Returns how many that are.
fn check_help(sandbox: &Sandbox, command: &[&str]) -> usize {
    let help = sandbox.wf(&[command, &["--help"]].concat()).exits(0).stdout;
    let example = help.split_once("Example:\n").map(|(_, example)| example).unwrap_or_default();
    assert!(example.contains(&[&["wf"], command].concat().join(" ")), "{command:?} has no example: {help}");
    let listed = help.split_once("Commands:\n").map(|(_, rest)| rest).unwrap_or_default();
    let names =
        listed.lines().take_while(|line| !line.is_empty()).filter_map(|line| line.split_whitespace().next());
    1 + names
        .filter(|name| *name != "help")
        .map(|name| check_help(sandbox, &[command, &[name]].concat()))
        .sum::<usize>()
}

#[test]
fn every_help_has_an_example() {
    assert!(check_help(&Sandbox::embedded(), &[]) > 40);
}

#[test]
fn bash_completes_commands_and_flags() {
    let sandbox = Sandbox::embedded();
    sandbox.bytes("wf.bash", sandbox.wf(&["completions", "bash"]).exits(0).stdout.as_bytes());
    let script = r#"
        source wf.bash
        offer() { COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _wf wf "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}"; }
        offer wf resu; offer wf resume --from; offer wf visualize --format m
    "#;
    let offered = sandbox.spawn_in(&sandbox.project(), "bash", &["-c", script]).wait().exits(0);
    assert_eq!(offered.stdout, "resume\n--from-task\nmermaid\n");
    sandbox.wf(&["completions", "zsh"]).exits(0).prints("#compdef wf");
    sandbox.wf(&["completions", "fish"]).exits(0).prints("complete -c wf");
}
