//! Limits, discretion and robustness. Agreement with Python is tested against the SDK, in `tests/test_stream_maps.py`.

use bson::spec::BinarySubtype;
use bson::{Binary, DateTime, Decimal128, Timestamp, doc, oid::ObjectId};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

const SECRET: &str = "s3cr3t";

fn compile(text: &str) -> anyhow::Result<Expression> {
    let config = serde_json::json!({"salt": "pepper", "limits": [1, 2]});
    let locales = ["en_US", "ja_JP", "de_DE", "ar_SA"].map(String::from);
    Expression::compile(text, &Environment::new(config.as_object().unwrap(), Some(&7.into()), &locales)?)
}

fn row() -> Vec<u8> {
    let fields = doc! {
        "text": format!(" é😀 {SECRET}@x,y "),
        "n": 7,
        "least": i64::MIN,
        "price": 2.675,
        "nan": f64::NAN,
        "at": DateTime::from_millis(1_704_164_645_678),
        "far": DateTime::MAX,
        "stamp": Timestamp { time: 1_700_000_000, increment: 2 },
        "id": ObjectId::from_bytes([0x65; 12]),
        "exact": "1.50".parse::<Decimal128>().unwrap(),
        "blob": Binary { subtype: BinarySubtype::Generic, bytes: vec![0, 0xff] },
        "tags": [SECRET, "b"],
        "document": {"a": {"b": [1, 2.5, null]}, "email": SECRET},
    };
    fields.to_vec().unwrap()
}

fn evaluate(expression: &Expression, row_seed: u64) -> Result<raw::OwnedValue> {
    let (row, mut context, mut bytes) = (row(), Context::default(), Vec::new());
    context.start_row(row_seed);
    let kind = expression.evaluate(&raw::Value::document(&row), None, &mut context, &mut bytes)?;
    Ok(raw::OwnedValue { kind, bytes })
}

fn text_of(text: &str, row_seed: u64) -> String {
    String::from_utf8(evaluate(&compile(&format!("str({text})")).unwrap(), row_seed).unwrap().bytes).unwrap()
}

#[test]
fn deep_or_long_text_is_refused_before_it_can_exhaust_the_stack() {
    let openers =
        ["(", "[", "{", "-", "~", "not ", "1+", "2**", "n if n else ", "f'{", "a.", "lambda a,b:", "(]", "*", "[1,"];
    for opener in openers {
        for count in [101, 299, 5000] {
            assert!(compile(&format!("{}1", opener.repeat(count))).is_err(), "{opener} x {count}");
        }
    }
    assert!(compile(&format!("'{}'", "x".repeat(100_000))).is_err());
    assert!(compile(&format!("[n {}]", "for a in tags ".repeat(101))).is_err());
}

#[test]
fn text_within_the_limits_runs() {
    assert_eq!(text_of(&format!("{}1", "1+".repeat(98)), 0), "99");
    assert_eq!(text_of(&format!("{}n{}", "abs(".repeat(31), ")".repeat(31)), 0), "7");
    assert_eq!(text_of(&format!("n in [{}7]", "-1,".repeat(10_000)), 0), "True");
}

#[test]
fn endless_work_stops_at_a_limit() {
    let doubling: String = (1..45).map(|level| format!(" for a{level} in [[a{0}, a{0}]]", level - 1)).collect();
    let deepening: String =
        (1..30).map(|level| format!(" for a{level} in [[[[[[[[[[a{}]]]]]]]]]]", level - 1)).collect();
    for (text, limit) in [
        ("text * 10**15".to_owned(), "steps"),
        ("tags * 10**15".to_owned(), "steps"),
        ("range(10**18)".to_owned(), "steps"),
        ("f'{n:999999999}'".to_owned(), "steps"),
        ("('x' * 100000).replace('x', 'y' * 100000)".to_owned(), "steps"),
        ("fake.text(10**12)".to_owned(), "steps"),
        (format!("[a44 for a0 in [1]{doubling}]"), "steps"),
        (format!("str([a29 for a0 in [1]{deepening}])"), "levels"),
        ("9**9**9".to_owned(), "bits"),
        ("1 << 10**9".to_owned(), "bits"),
    ] {
        let error = evaluate(&compile(&text).unwrap(), 0).unwrap_err().to_string();
        assert!(error.contains(limit), "{text}: {error}");
    }
}

#[test]
fn nothing_outside_the_row_can_be_named() {
    for text in
        ["open('x')", "__import__('os')", "eval('1')", "text.__class__", "json.load(text)", "datetime.sys.exit()"]
    {
        assert!(compile(text).is_err(), "{text}");
    }
}

#[test]
fn an_expression_tells_what_it_reads() {
    let expression =
        compile("[x for x in tags if x != _.text] + [record['n'], record.get('other'), config.salt]").unwrap();
    assert_eq!(expression.names(), ["tags", "text", "n", "other"]);
    assert!(!expression.reads_whole_record());
    assert!(compile("json.dumps(record)").unwrap().reads_whole_record());
    assert_eq!(compile("document['a'].b").unwrap().copied_path().unwrap(), ["document", "a", "b"]);
    assert_eq!(compile("at.year").unwrap().copied_path(), None);
}

#[test]
fn seeded_fake_values_follow_the_row_or_the_instance_seed() {
    assert_eq!(text_of("fake.address()", 1), text_of("fake.address()", 1));
    assert_ne!(text_of("fake.address()", 1), text_of("fake.address()", 2));
    let by_value = |field| format!("fake.seed_instance({field}) or fake.address()");
    assert_eq!(text_of(&by_value("n"), 1), text_of(&by_value("n"), 2));
    assert_ne!(text_of(&by_value("n"), 1), text_of(&by_value("text"), 1));
}

#[test]
fn every_function_and_method_is_documented() {
    let page = include_str!("../../docs/stream-maps.md");
    for builtin in library::functions().chain(library::methods()) {
        let name = builtin.name().rsplit('.').next().unwrap();
        assert!([format!("`{name}`"), format!(".{name}`")].iter().any(|mention| page.contains(mention)), "{name}");
    }
}

#[rustfmt::skip]
const ATOMS: &[&str] = &[
    "text", "n", "least", "price", "nan", "at", "far", "stamp", "id", "exact", "blob", "tags", "document", "document.a.b",
    "record", "config", "self", "absent", "x", "None", "True", "0", "1", "2", "-1", "9999", "9223372036854775807", "2**70",
    "0.5", "1e308", "-1e999", "''", "','", "'é'", "'%Y-%m-%d %f%z'", "'%5s%%'", "'>08,.3f'", "'2024-02-29'", "'[1]'",
    "at.date()", "at.time()", "datetime.timedelta(999999999)", "datetime.timedelta(hours=-3)", "datetime.timezone.utc",
    "datetime.datetime(1, 1, 1)", "{1, 2}", "()",
];

#[rustfmt::skip]
const OPERATORS: &[&str] = &[
    "+", "-", "*", "/", "//", "%", "**", "<<", ">>", "&", "|", "^", "==", "<", ">=", "in", "not in", "is", "and", "or",
];

#[rustfmt::skip]
const SHAPES: &[&str] = &[
    "-A", "~A", "not A", "A[B]", "A[B:C]", "A[::B]", "A if B else C", "[A, *B]", "(A, B)", "{A, B}", "{A: B, **C}", "A.days",
    "A.year", "A.generation_time", "[A for x in B if C]", "{x: y for x, y in A}", "f'{A!r:{B}}'", "f'{A:{B}}'",
    "at.replace(year=A, tzinfo=B)",
];

fn expression_text() -> impl Strategy<Value = String> {
    select(ATOMS).prop_map(String::from).prop_recursive(3, 12, 3, |inner| {
        let operands =
            || [inner.clone(), inner.clone(), inner.clone()].map(|one| one.prop_map(|text| format!("({text})")));
        let calls = |builtins: Vec<&'static library::Builtin>| {
            (select(builtins), operands(), 0..=3_usize).prop_map(|(builtin, [first, second, third], wanted)| {
                let required = builtin.parameters().filter(|name| !name.contains(['?', '*'])).count();
                let arguments = [&second, &third, &first].map(String::as_str);
                let count = wanted.clamp(required, builtin.parameters().count()).min(3);
                (format!("{}({})", builtin.name(), arguments[..count].join(", ")), first)
            })
        };
        prop_oneof![
            (operands(), select(OPERATORS))
                .prop_map(|([left, right, _], operator)| format!("{left} {operator} {right}")),
            (operands(), select(SHAPES)).prop_map(|(operands, shape)| {
                let part = |letter| "ABC".find(letter).map_or_else(|| String::from(letter), |at| operands[at].clone());
                shape.chars().map(part).collect()
            }),
            calls(library::functions().collect()).prop_map(|(call, _)| call),
            calls(library::methods().collect()).prop_map(|(call, receiver)| format!("{receiver}.{call}")),
        ]
    })
}

/// It ends without a panic, in a discreet error or in BSON of the type that it promised.
fn check(text: &str) {
    let Ok(expression) = compile(text) else { return };
    let value = match evaluate(&expression, 0) {
        Ok(value) => value,
        Err(error) => return assert!(!error.to_string().contains(SECRET), "{error}"),
    };
    bson::Document::from_reader(&raw::document([("value", value.as_value())]).bytes[..]).unwrap();
    let allowed: &[raw::Type] = match expression.result_type() {
        None => return,
        Some(ResultType::String | ResultType::Date) => &[raw::Type::String],
        Some(ResultType::Integer) => &[raw::Type::Int64],
        Some(ResultType::Number) => &[raw::Type::Int64, raw::Type::Double],
        Some(ResultType::Boolean) => &[raw::Type::Boolean],
        Some(ResultType::DateTime) => &[raw::Type::DateTime],
        Some(ResultType::Object) => &[raw::Type::EmbeddedDocument],
        Some(ResultType::Array) => &[raw::Type::Array],
    };
    assert!(value.kind == raw::Type::Null || allowed.contains(&value.kind), "{:?}", value.kind);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 5000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn random_text_is_safe(text in r#"(\PC|[-+*/%<>=!.,:(){}\[\]'"\\\n#0-9 ]|f'|n|text| (if|else|for|in|not) ){0,12}"#) {
        check(&text);
    }

    #[test]
    fn random_expressions_are_safe(text in expression_text()) {
        check(&text);
    }

    #[test]
    fn damaged_expressions_are_safe(text in expression_text(), at: prop::sample::Index, noise in "[ -~]?") {
        let mut letters: Vec<char> = text.chars().collect();
        let at = at.index(letters.len());
        letters.splice(at..=at, noise.chars());
        check(&letters.into_iter().collect::<String>());
    }
}
