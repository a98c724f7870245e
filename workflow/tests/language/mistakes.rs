//! Each kind of mistake is reported once, at its place, with a fix.

use crate::load;

/// The workflow, the text that is underlined, and what message or help must say.
const MISTAKES: &[(&str, &str, &str)] = &[
    ("", "", "add at least one task"),
    ("tasks: []", "[", "has no tasks"),
    ("- a", "-", "must be a mapping"),
    ("tasks:\n\t- id: a", "", "indent with spaces"),
    ("tasks:\n  - id: a\n    id: b", "id", "only once"),
    ("tasks: [{id: a, shell: echo {{ b }}}]", "{", "put quotes"),
    ("version: 2\ntasks: [{id: a}]", "2", "not a version"),
    ("tasks: [{shell: a}]", "shell", "needs `id`"),
    ("tasks: [{id: a/b}]", "a/b", "cannot be a task's id"),
    ("tasks: [{id: a}, {id: a}]", "a", "already taken"),
    ("tasks: [{id: a, shell: x, prompt: y}]", "prompt", "exclude each other"),
    ("tasks: [{id: a, type: prompt, shell: x}]", "shell", "its executor is `shell`"),
    ("tasks: [{id: a, type: shel, shell: x}]", "shel", "did you mean `shell`?"),
    ("tasks: [{id: a, shell: {command: x, parser: jsn}}]", "jsn", "did you mean `json`?"),
    ("tasks: [{id: a, shell: x, parser: json}]", "parser", "beside `command`"),
    ("tasks: [{id: a, function: lib.f}]", "lib.f", "write `lib:f`"),
    ("tasks: [{id: a, function: 'src/lib.py:f'}]", "'src/lib.py:f'", "write `src.lib`"),
    ("tasks: [{id: a, timeout: soon}]", "soon", "not a duration"),
    ("tasks: [{id: a, retry: 3}]", "3", "max_attempts: 3"),
    ("tasks: [{id: a, retry: {max_attempts: 0}}]", "0", "1 or more"),
    ("tasks: [{id: a, retry: {retry_on: [timout]}}]", "timout", "did you mean `timeout`?"),
    ("tasks: [{id: a, retry: {abort_on: {error_pattern: '('}}}]", "'('", "not a regular expression"),
    ("tasks: [{id: a}, {id: b, inputs: {x: {taks: a}}}]", "taks", "did you mean `task`?"),
    (
        "tasks: [{id: a, branches: [{when: 'true', then: smal}]}, {id: small}]",
        "smal",
        "did you mean `small`?",
    ),
    ("tasks: [{id: a, branches: [{then: b}]}, {id: b}]", "then", "either `when` or `default: true`"),
    ("tasks: [{id: a, branches: [b], join: {n: 2}}, {id: b}]", "2", "from 1 to 1"),
    ("tasks: [{id: a, branches: [b]}, {id: b, depends_on: a}]", "", "cycle"),
    ("tasks: [{id: a, branches: [b]}, {id: b}, {id: c, branches: [b]}]", "b", "is a branch already"),
    ("tasks: [{id: a, skip_on: [nobody]}]", "nobody", "no task is named"),
    ("tasks: [{id: a, type: loop, task: {shell: x}}]", "", "never ends"),
    ("tasks: [{id: a, max_iterations: 1001, task: {shell: x}}]", "1001", "WF_MAX_LOOP_ROUNDS"),
    (
        "tasks: [{id: a, until: $.outputs.don, task: {function: 'm:f', outputs: {done: $}}}]",
        "don",
        "did you mean `done`?",
    ),
    ("tasks: [{id: a, initial: x, states: {x: {task: {}}, lost: {task: {}}}}]", "lost", "unreachable"),
    ("tasks: [{id: a, initial: x, states: {x: {task: {}, next: [x, y]}, y: }}]", "y", "unreachable"),
    (
        "tasks: [{id: a, initial: write, states: {write: {task: {}, next: wirte}}}]",
        "wirte",
        "did you mean `write`?",
    ),
    ("tasks: [{id: a, workflow: flow.yaml}]", "flow.yaml", "cycle"),
    ("tasks: [{id: a, workflow: {ref: deploy}}]", "deploy", "has no workflow `deploy`"),
    ("hooks: {on_failure: alrm}\ntasks: [{id: alarm}]", "alrm", "did you mean `alarm`?"),
    ("hooks: {on_failure: a}\ntasks: [{id: a}, {id: b, depends_on: a}]", "a", "nothing can wait for it"),
    ("tasks: [{id: a, on_error: {strategy: fallback, fallback_task: a}}]", "a", "is this very task"),
    (
        "tasks: [{id: a, shell: x, on_error: {strategy: retry_with_modification, modification: {}}}]",
        "",
        "only a prompt",
    ),
    ("tasks: [{id: a}, {id: b, when: tasks.a.status == 'done'}]", "done", "no status is"),
    ("tasks: [{id: a, prompt: x}, {id: b, shell: 'echo {{ tasks.a.outputs.result.n }}'}]", "n", "text"),
    (
        "tasks: [{id: a, shell: x}]\noutputs: {o: $.tasks.a.outputs.result.stdot}",
        "stdot",
        "did you mean `stdout`?",
    ),
    (
        "tasks: [{id: a, prompt: {template: x, output_schema: {properties: {score: number}, additionalProperties: false}}}]\noutputs: {o: $.tasks.a.outputs.scor}",
        "scor",
        "did you mean `score`?",
    ),
    ("parameters: {s: string}\ntasks: [{id: a, inputs: {n: {parameter: s, type: integer}}}]", "", "text"),
    (
        "parameters: {s: string}\ntasks: [{id: a, inputs: {n: {parameter: s}}, task: {shell: x}}]",
        "",
        "not a list",
    ),
    (
        "tasks: [{id: a, inputs: {n: [1], key: '{{ env.OPENAI_API_KEY }}'}, task: {shell: x}}]",
        "OPENAI_API_KEY",
        "a key never is",
    ),
    (
        "tasks: [{id: a, prompt: {template: 'Hi {nme}', format: f-string}, inputs: {name: x}}]",
        "nme",
        "did you mean `name`?",
    ),
    ("tasks: [{id: a, prompt: {template: '{{#a}}', format: mustache}}]", "", "closed"),
    (
        "parameters: {rows: {type: {type: array, items: {properties: {name: string}, additionalProperties: false}}}}\ntasks: [{id: a, shell: '{{ parameters.rows[0].nmae }}'}]",
        "nmae",
        "did you mean `name`?",
    ),
    (
        "parameters: {rows: {type: {type: array, items: {properties: {name: string}, additionalProperties: false}}}}\ntasks: [{id: a, shell: '{% for row in parameters.rows %}{{ row.nmae }}{% endfor %}'}]",
        "nmae",
        "did you mean `name`?",
    ),
    (
        "parameters: {rows: {type: {type: array, items: {properties: {name: string}, additionalProperties: false}}}}\ntasks: [{id: a, when: 'parameters.rows[0].nmae = 1'}]",
        "nmae",
        "did you mean `name`?",
    ),
    (
        "parameters: {rows: {type: {type: array, items: {properties: {name: string}, additionalProperties: false}}}}\ntasks: [{id: a, when: 'length(parameters.rows[?(@.nmae == 1)]) > 0'}]",
        "nmae",
        "did you mean `name`?",
    ),
    (
        "parameters: {l: {type: {items: string, type: array}}}\ntasks: [{id: a, when: parameters.l.length > 0}]",
        "length",
        "write `length(",
    ),
    (
        "tasks: [{id: a, max_iterations: 2, task: {shell: '{{ previous.stdot }}'}}]",
        "stdot",
        "did you mean `stdout`?",
    ),
    ("tasks: [{id: a}]\noutputs: {o: tasks.a.error.mesage}", "mesage", "did you mean `message`?"),
    ("tasks: [{id: a, shell: x}, {id: b, when: tasks.a.outputs.stdout}]", "", "is text, not a boolean"),
    ("parameters: {n: {default: 0, validate: $ > 0}}\ntasks: [{id: a}]", "0", "breaks its own rule"),
    ("tasks: [{id: a, shell: \"{{ [1] | map('strng') }}\"}]", "strng", "did you mean `string`?"),
    (
        "tasks: [{id: a, inputs: {n: 1}, prompt: {template: '{n:zz}', format: f-string}}]",
        "zz",
        "is no format",
    ),
    ("prompt_contract: {template: x}", "", "not a workflow"),
    ("tasks: [{id: a, depends_on: [a]}]", "a", "cycle: a -> a"),
    (
        "tasks: [{id: a, depends_on: c}, {id: b, inputs: {x: {task: a}}}, {id: c, shell: '{{ tasks.b.status }}'}]",
        "c",
        "cycle: a -> c -> b -> a",
    ),
    (
        "tasks: [{id: a, shell: 'echo {{ tasks.nobody.outputs.stdout }}'}]",
        "nobody",
        "no task is named `nobody`",
    ),
    (
        "tasks: [{id: a, shell: x}, {id: b, inputs: {x: {task: a, output: stdot}}}]",
        "stdot",
        "did you mean `stdout`?",
    ),
    (
        "tasks: [{id: a, shell: x}, {id: b, shell: '{{ tasks.a.stdout }}'}]",
        "stdout",
        "did you mean `outputs.stdout`?",
    ),
    ("tasks: [{id: a, prompt: x}]\noutputs: {n: $.tasks.a.outputs.score}", "score", "`output_schema`"),
    ("tasks: [{id: a.b}, {id: c, shell: '{{ tasks.a.b.status }}'}]", "a", "tasks['a.b']"),
    ("tasks: [{id: a}]\noutputs: {n: $.tasks.*}", "$.tasks.*", "name each one"),
    ("tasks: [{id: a}]\noutputs: {n: 1 +}", "1 +", "does not parse"),
    ("tasks: [{id: a}]\noutputs: {n: $summ(1)}", "$summ", "no function or variable"),
    ("tasks: [{id: a}]\noutputs: [{name: n}]", "n", "has no `source`"),
    (
        "parameters: {who: string}\ntasks: [{id: a, shell: 'echo {{ who }}'}]",
        "who",
        "did you mean `parameters.who`?",
    ),
    (
        "parameters: {max-n: integer}\ntasks: [{id: a, when: $.parameters.max-1 > 0}]",
        "max",
        "parameters['max-n']",
    ),
    ("parameters: {n: int}\ntasks: [{id: a}]", "int", "did you mean `integer`?"),
    ("parameters: [{name: n, type: integer, default: x}]\ntasks: [{id: a}]", "x", "does not fit its type"),
    ("parameters: [{name: n}, {name: n}]\ntasks: [{id: a}]", "n", "declared twice"),
    ("tasks: [{id: a, inputs: {x: '{{ y }}', y: 1}}]", "y", "declared before it"),
    ("tasks: [{id: a, inputs: {x: $.parameters.n}}]", "$.parameters.n", "{expression:"),
    ("tasks: [{id: a, inputs: {x: {file: none.txt}}}]", "none.txt", "there is no file"),
    (
        "tasks: [{id: a, inputs: {x: {type: expression, expr: $.env.A, context: [tasks]}}}]",
        "$.env.A",
        "leaves out",
    ),
    ("tasks: [{id: a, inputs: {text: a}, shell: 'echo {{ text | uper }}'}]", "uper", "did you mean `upper`?"),
    ("tasks: [{id: a, shell: 'docker ps --format {{.Names}} -a'}]", "{{.Names}}", "{% raw %}"),
    ("tasks: [{id: a, prompt: {template_file: none.md}}]", "none.md", "no such file"),
    ("tasks: [{id: a, prompt: {template_file: stray.md}}]", "feature", "stray.md:2"),
    ("tasks: [{id: a, prompt: {template: x, model: gpt-4}}]", "gpt-4", "`openai/ID`"),
    ("tasks: [{id: a, prompt: {template: x, temperature: hot}}]", "hot", "from 0 to 2"),
    (
        "tasks: [{id: a, prompt: {template: x, output_schema: {requried: [a]}}}]",
        "requried",
        "did you mean `required`?",
    ),
    (
        "tasks: [{id: a, prompt: {template: x, output_schema: {$ref: '#/schemas/Row'}}}]",
        "'#/schemas/Row'",
        "no schema is named `Row`",
    ),
    ("tasks: [{id: a, prompt: {template: x, output_schema: {minimum: low}}}]", "{", "not valid"),
    ("tasks: [{id: a, type: map, task: {shell: x}}]", "a", "nothing to go over"),
    (
        "tasks: [{id: a, inputs: {l: []}, iterator: {item_var: row}, task: {shell: '{{ rwo }}'}}]",
        "rwo",
        "did you mean `row`?",
    ),
    (
        "tasks: [{id: a, inputs: {x: {type: api_cal, url: 'http://h'}}}]",
        "api_cal",
        "did you mean `api_call`?",
    ),
    ("tasks: [{id: a, inputs: {x: {type: api_call}}}]", "", "needs `url`"),
    (
        "tasks: [{id: a, inputs: {x: {type: api_call, url: 'http://h', metod: PUT}}}]",
        "metod",
        "did you mean `method`?",
    ),
    ("tasks: [{id: a, inputs: {x: {type: api_call, url: example.com}}}]", "", "https://"),
    (
        "tasks: [{id: a, inputs: {x: {type: api_call, url: 'http://h', auth: {type: oauth2, secret_ref: K}}}}]",
        "",
        "token_url",
    ),
    (
        "tasks: [{id: a, inputs: {x: {type: api_call, url: 'http://h/{{ y }}'}, y: 1}}]",
        "y",
        "declared before it",
    ),
    ("tasks: [{id: a, inputs: {x: {type: database, connection: shop, query: SELECT 1}}}]", "shop", "wf.toml"),
    (
        "tasks: [{id: a, inputs: {x: {type: database, connection: 'postgres://u:p@h/d', query: SELECT 1}}}]",
        "",
        "secret_ref",
    ),
    ("tasks: [{id: a, inputs: {x: {type: mcp_resource, server: wiki, uri: 'a://b'}}}]", "wiki", "wf.toml"),
    ("tasks: [{id: a, inputs: {x: {type: config, namespace: flags}}}]", "flags", "`[config.flags]`"),
    (
        "tasks: [{id: a, inputs: {x: {type: code_search, mode: regex, query: '('}}}]",
        "'('",
        "regular expression",
    ),
    ("tasks: [{id: a, inputs: {x: {type: ast_query, query: (a)}}}]", "", "needs its `language`"),
    ("tasks: [{id: a, inputs: {x: {type: user_choice, message: m, choices: []}}}]", "", "nothing to choose"),
    (
        "tasks: [{id: a, inputs: {x: {type: user_prompt, message: m, timeout: soon}}}]",
        "soon",
        "not a duration",
    ),
    ("tasks: [{id: a, inputs: {x: {type: secret, ref: K, mask_in_logs: false}}}]", "", "always masked"),
    ("tasks: [{id: a, inputs: {l: [1], x: {type: secret, ref: K}}, task: {}}]", "x", "a secret never is"),
    (
        "tasks: [{id: a, shell: x, outputs: {o: {type: notification, channel: slak}}}]",
        "slak",
        "did you mean `slack`?",
    ),
    (
        "tasks: [{id: a, shell: x, outputs: {o: {type: notification, channel: email}}}]",
        "",
        "needs `recipients`",
    ),
    ("tasks: [{id: a, shell: x, outputs: {o: {type: usage}}}]", "o", "only a prompt"),
    ("tasks: [{id: a, shell: x, outputs: {o: {type: stream, on_chunk: eat}}}]", "eat", "no task is named"),
    (
        "tasks: [{id: a, shell: x, outputs: {o: {type: git_change, operation: tag, tag: {name: v}, push: {}}}}]",
        "push",
        "no effect",
    ),
    (
        "tasks: [{id: a, inputs: {l: [1]}, task: {}, outputs: {o: {type: event, event_type: e}}}]",
        "o",
        "delivered by a worker",
    ),
    (
        "tasks: [{id: a, prompt: x, outputs: {u: {type: usage}}}, {id: b, shell: 'echo {{ tasks.a.outputs.u.token }}'}]",
        "token",
        "did you mean `tokens`?",
    ),
    (
        "tasks: [{id: a, inputs: {n: 1}, on_error: {notify: [{channel: slack, message: '{{ n }}'}]}}]",
        "n",
        "it sees `error`",
    ),
    (
        "tasks: [{id: a, shell: x, outputs: {o: {type: event, event_type: e, when: stdot = '1'}}}]",
        "stdot",
        "`when` sees",
    ),
    ("tasks: [{id: a, shell: x, outputs: {o: {type: webhook_sent, url: hooks}}}]", "hooks", "https://"),
    (
        "tasks: [{id: a, shell: x, outputs: {o: {type: log_entries, path: x.log}}}]",
        "x.log",
        "destination: file",
    ),
    (
        "tasks: [{id: a, inputs: {x: {type: user_choice, message: m, choices: [p, q], default: z}}}]",
        "z",
        "none of the",
    ),
    (
        "tasks: [{id: a, inputs: {x: {type: user_approval, message: m, default: true}}}]",
        "true",
        "only a person",
    ),
    (
        "tasks: [{id: a, inputs: {x: {type: database, connection: a.db, query: 'select :b', params: {c: 1}}}}]",
        "",
        "no value for `:b`",
    ),
    (
        "tasks: [{id: a, inputs: {l: [1]}, task: {shell: x, outputs: {o: {type: skip}}}}]",
        "",
        "no tasks beside it",
    ),
    (
        "tasks: [{id: a, inputs: {x: {type: vector_store, store: s, query: q, embedding_model: openai/a}}, outputs: {o: {type: vector_embedding, store: s, embedding_model: openai/b}}}]",
        "",
        "both openai/a and openai/b",
    ),
];

#[test]
fn mistakes_are_reported_once_with_place_and_fix() {
    let mut wrong = Vec::new();
    for (source, culprit, expected) in MISTAKES {
        let Err(problems) = load(source) else {
            wrong.push(format!("{source}\nwas accepted"));
            continue;
        };
        let report = problems.to_string();
        let lines: Vec<&str> = report.lines().collect();
        let underlined = lines.windows(2).find(|pair| pair[1].contains('^')).map(|pair| {
            pair[0]
                .chars()
                .zip(pair[1].chars())
                .filter(|(_, mark)| *mark == '^')
                .map(|(c, _)| c)
                .collect::<String>()
        });
        let is_placed = culprit.is_empty() || underlined.as_deref() == Some(culprit);
        if report.lines().filter(|line| line.starts_with("error: ")).count() != 1
            || !report.contains(expected)
            || !report.contains("help: ")
            || !is_placed
        {
            wrong.push(format!("{source}\nexpected {expected:?} at {culprit:?}, got\n{report}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}

#[test]
fn valid_ways_of_writing_are_accepted() {
    for source in [
        "\u{feff}version: 1.0\r\nx-owner: me\r\ntasks:\r\n  - id: a\r\n    x-note: free\r\n    shell: |\r\n      echo no\r\n",
        "x-base: &base {timeout: 1h30m, retry: {max_delay: 1.5}}\ntasks: [{<<: *base, id: on, shell: true}, {<<: *base, id: 2, depends_on: on}]",
        "tasks: [{id: a, inputs: {env: prod, tasks: [1]}, shell: 'echo {{ env }} {{ tasks | length }}'}]",
        "parameters: {rows: array, at: object}\ntasks: [{id: a, shell: '{% for x in parameters.at %}{{ x.upper() }}{{ parameters.rows[0].any }}{% endfor %}'}]",
        "tasks: [{id: a, initial: x, states: {x: {task: {}, next: [{default: true, to: y}]}, y: }}]",
        "tasks: [{id: a, shell: touch made}, {id: b, depends_on: a, inputs: {x: {file: made}}}]",
        "schemas: {Tree: {type: array, items: {$ref: '#/schemas/Tree'}}}\ntasks: [{id: a, inputs: {x: {value: [[]], type: {$ref: '#/schemas/Tree'}}}}]",
        "parameters: [{name: p, type: {type: string, format: uri}, default: docs/rules/}]\ntasks: [{id: a, depends_on: , inputs: }]",
    ] {
        if let Err(problems) = load(source) {
            panic!("{source}\n{problems}");
        }
    }
}

#[test]
fn an_alias_bomb_is_refused() {
    let levels: String = (1..12)
        .map(|level| format!("x-{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(9)))
        .collect();
    let report = load(&format!("x-0: &a0 boom\n{levels}tasks: [{{id: a}}]")).unwrap_err().to_string();
    assert!(report.contains("aliases may not multiply"), "{report}");
}

#[test]
fn what_is_only_likely_wrong_is_a_warning() {
    for (source, expected) in [
        (
            "tasks: [{id: a, prompt: {template: x, output_schema: {properties: {score: number}}}}]\noutputs: {o: $.tasks.a.outputs.grade}",
            "`grade`",
        ),
        (
            "tasks: [{id: a, when: 'env.GO = \"1\"', shell: x}]\noutputs: {o: $.tasks.a.outputs.stdout}",
            "may not complete",
        ),
        (
            "parameters: {mode: {type: {enum: [a, b]}}}\ntasks: [{id: a, when: parameters.mode = 'c'}]",
            "is never `c`",
        ),
        (
            "tasks: [{id: a, inputs: {all: [1]}, task: {prompt: {template: x, format: raw}}}]",
            "the same for every item",
        ),
        ("tasks: [{id: a, inputs: {topic: x}, prompt: Hello}]", "`topic`"),
        ("tasks: [{id: a, prompt: {template: Plan $ARGUMENTS}}]", "format: raw"),
    ] {
        let report =
            load(source).unwrap_or_else(|problems| panic!("{source}\n{problems}")).warnings.to_string();
        assert!(report.matches("warning: ").count() == 1 && report.contains(expected), "{source}\n{report}");
    }
}

#[test]
fn an_error_hides_no_warning_about_another_task() {
    let report = load(
        "tasks: [{id: a, inputs: {name: 1}, shell: '{{ nmae }}'}, {id: b, inputs: {spare: 1}, prompt: x}]",
    )
    .unwrap_err()
    .to_string();
    assert!(report.matches("warning: ").count() == 1 && report.contains("the input `spare`"), "{report}");
}
