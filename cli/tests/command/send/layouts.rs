//! JSON that is not one object a line.

use serde_json::{Value, json};

use crate::Shell;

const SEND: &str = "send s t --format json --receipts";

fn contents(shell: &Shell) -> Vec<[Value; 2]> {
    let read = shell.run("read s t --format json").json();
    read.iter().map(|message| [message["body"].clone(), message["key"].clone()]).collect()
}

#[test]
fn an_array_and_indented_objects_are_the_same_messages_as_lines() {
    let all =
        json!([{"body": "a \"}]\n\\", "key": "k"}, {"body": {"n": [1, " 2 "]}}, {"body": ""}]);
    let each = |form: fn(&Value) -> String| all.as_array().unwrap().iter().map(form).collect();
    let expected = [
        [json!("a \"}]\n\\"), json!("k")],
        [json!(r#"{"n":[1," 2 "]}"#), Value::Null],
        [json!(""), Value::Null],
    ];
    for (input, lines) in [
        (each(|one| format!("{one}\n")), [1, 2, 3]),
        (all.to_string(), [1, 1, 1]),
        (format!("[]\n{all:#}").replace('\n', "\r\n"), [3, 7, 15]),
        (format!("{all:#}").replace('\n', "\r"), [1, 1, 1]),
        (each(|one| format!("{one:#}\n")), [1, 5, 13]),
    ] {
        let shell = Shell::new();
        let receipts = shell.feed(SEND, &input).json();
        assert_eq!(
            Vec::from_iter(receipts.iter().map(|one| &one["line"])),
            lines.map(Value::from).each_ref()
        );
        assert_eq!(contents(&shell), expected, "{input}");
    }
}

#[test]
fn each_element_is_sent_as_it_arrives() {
    let shell = Shell::new();
    let mut sender = shell.start(SEND);
    for text in ["[{\"body\": 1}", ",\n{\n\"body\": 2\n}, {\"bo"] {
        sender.type_in(text);
        sender.line().unwrap();
    }
    sender.type_in("dy\": 3}]");
    drop(sender.child.stdin.take());
    assert_eq!((sender.status(), shell.run("read s t").succeeds()), (Some(0), "1\n2\n3\n"));
}

#[test]
fn a_fault_is_named_with_its_line_and_the_messages_before_it_are_stored() {
    for (input, place, cause) in [
        ("[{\"body\":1},{\"bdy\":2}]", "message 2 of line 1 was not sent", "unknown field"),
        ("[{\"body\":1},\n{\n\"body\": tru\n}]", "line 2 was not sent", "at line 4, column 0"),
        ("[{\"body\":1},\n  {\"body\" 2}]", "line 2 was not sent", "at line 2, column 11"),
        ("[{\"body\":1}\n{\"body\":2}]", "line 2 was not sent", "expected `,` or `]`"),
        ("[{\"body\":1},\n\"two\"]", "line 2 was not sent", "expected a JSON object"),
        ("[{\"body\":1},\n", "line 2 was not sent", "ends inside an array"),
        ("{\"body\":1}\n{\"body\":", "line 2 was not sent", "EOF"),
        ("{\"body\":1}\n{\"body\":{}},\"key\":2}\n", "line 2 was not sent", "column 12: trailing"),
        ("{\"body\":1}\n{\n\"body\":2} é", "line 2 was not sent", "line 3, column 11: trailing"),
    ] {
        let shell = Shell::new();
        shell.feed(SEND, input).fails(1, place).fails(1, cause);
        assert_eq!(shell.run("read s t").succeeds(), "1\n", "{input}");
    }
}

#[test]
fn a_line_that_is_cut_short_does_not_swallow_the_rest_of_a_pipe() {
    for cut in ["{\"body\": \"a\n", "{\"body\": \"a\"\n{\"body\": 2}\n"] {
        let shell = Shell::new();
        let mut sender = shell.start(SEND);
        sender.type_in(cut);
        assert_eq!((sender.line(), sender.status()), (None, Some(1)));
    }
}
