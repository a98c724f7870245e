//! A value is one literal word wherever it stands in a command. Checked against bash itself.

use std::process::Command;

use serde_json::json;
use wf_workflow::plan::Step;

use crate::{context, task};

/// Each prints `<VALUE>`.
const PLACES: [&str; 24] = [
    "printf '<%s>' @",
    "printf '<%s>' \"@\"",
    "printf '<%s>' '@'",
    "printf %s \\<@\\>",
    "printf %s '<'\"@\"'>'",
    "printf %s $'<@\\x3e'",
    "v=@; printf '<%s>' \"$v\"",
    "printf %s \"$(printf '<%s>' @)\"",
    "printf %s \"$(printf '<%s>' \"@\")\"",
    "printf %s \"`printf '<%s>' @`\"",
    "printf %s \"<${unset:-@}>\"",
    "printf '<%s>' ${unset:-@}",
    "# it's a comment with @ in it\nprintf '<%s>' @ # and \"another",
    "a=(1 2); : ${#a[*]} $# $((1 << 2)); printf '<%s>' @",
    "printf %s \"$(case a in a) printf '<%s>' @;; esac)\"",
    "case @ in @) printf '<%s>' @;; esac",
    "[[ @ == @ ]] && printf '<%s>' @",
    "printf %s \"$(cat <<EOF\n<@>\nEOF\n)\"",
    "v=$(cat <<'EOF'\n$HOME `x` \\<@>\nEOF\n); printf %s \"${v#'$HOME `x` \\'}\"",
    "v=$(cat <<-\"A B\"\n\t<@>\n\tA B\n); printf %s \"$v\"",
    "cat <<A >/dev/null <<'B'\nit's @\nA\n\"@\nB\nprintf '<%s>' @",
    "printf %s \"$(cat <<<\"<@>\")\"",
    "f() { printf '<%s>' \"$1\"; }; {% for v in [parameters.x] %}f {{ v }}{% endfor %}",
    "v=\"cost: $@\"; printf '<%s>' \"${v#'cost: $'}\"",
];

const PARTS: [&str; 24] = [
    "'",
    "\"",
    "`",
    "\\",
    "$",
    "$(echo run)",
    "`echo run`",
    "${HOME}",
    "\n",
    "EOF",
    " ",
    "\t",
    "*",
    ";",
    "&",
    "|",
    "#",
    ")",
    "}",
    "!",
    "é",
    "-n",
    "{{ 1 }}",
    "%s",
];

fn run(command: &str, x: serde_json::Value) -> Result<String, String> {
    let node = task(json!({"shell": command.replace('@', "{{ parameters.x }}")}));
    let Some(Step::Shell(shell)) = node.step() else { unreachable!() };
    let script = shell.command.script(&context(&node, x).unwrap().root()).map_err(|error| error.message)?;
    let output = Command::new("bash")
        .args(["-eo", "pipefail", "-c", &script.code])
        .envs(script.variables)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}\n{}", script.code, String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout).unwrap())
}

#[test]
fn any_value_arrives_as_one_word_in_any_place() {
    let mut random = fastrand::Rng::with_seed(7);
    for place in PLACES {
        let values =
            (0..12).map(|length| (0..length).map(|_| PARTS[random.usize(..PARTS.len())]).collect::<String>());
        for value in values.chain([PARTS.concat(), "\nEOF\necho run\n".to_owned()]) {
            assert_eq!(run(place, json!(value)), Ok(format!("<{value}>")), "{place}");
        }
    }
}

#[test]
fn only_integers_enter_arithmetic() {
    for place in [
        "echo $((@ + 0))",
        "((v = @)); echo $v",
        "[[ @ -eq 2 ]] && echo 2",
        "a=(0 1 2); echo ${a[@]}",
        "s=012; echo ${s:@}",
        "a[@]=2; echo ${a[2]}",
    ] {
        assert_eq!(run(place, json!(2)), Ok("2\n".into()), "{place}");
        assert!(run(place, json!("a[$(echo run)]")).unwrap_err().contains("needs an integer"), "{place}");
    }
}

#[test]
fn raw_opts_out_and_other_values_print_as_json() {
    assert_eq!(
        run("printf '<%s>' {{ parameters.x | raw }} {{ parameters.x | raw | upper }}", json!("a b")),
        Ok("<a><b><A B>".into())
    );
    assert_eq!(run("printf '<%s>' @", json!(["a b", null])), Ok("<[\"a b\",null]>".into()));
    assert!(run("echo @", json!("a\0b")).unwrap_err().contains("NUL"));
}

#[test]
fn integers_mean_what_they_say_and_no_value_is_run_through_a_variable() {
    assert_eq!(run("echo $((@ + 0)) $((1 -@)) {8..@}", json!("010")), Ok("10 -9 008 009 010\n".into()));
    assert_eq!(run("echo $((1 -@)) {1..@}", json!(-1)), Ok("2 1 0 -1\n".into()));
    assert_eq!(run("declare -A m; m[@]=1; echo ${m[@]}", json!("a b")), Ok("1\n".into()));
    for place in ["n=@; echo $((n + 1))", "let n=@", "declare -i n=@", "n=@; [[ $n -eq 1 ]]"] {
        assert!(run(place, json!("x[$(echo run)]")).unwrap_err().contains("could run"), "{place}");
    }
}
