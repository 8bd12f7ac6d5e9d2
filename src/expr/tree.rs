//! The lowered form of an expression, and what can be known of it without a row.

use std::sync::Arc;

use ruff_python_ast::{BoolOp, CmpOp, ConversionFlag, Operator, UnaryOp};

use super::library::{Builtin, attributes};
use super::value::{Sequence, Value};
use super::{Faker, ResultType};
use crate::raw;

#[derive(Debug)]
pub struct Program {
    pub text: String,
    pub root: Node,
    pub names: Vec<String>,
    pub reads_whole_record: bool,
    pub copied_path: Option<Vec<String>>,
    /// How many variables its comprehensions bind.
    pub variables: usize,
    pub faker: Arc<Faker>,
}

#[derive(Debug)]
pub enum Node {
    Constant(Value<'static>),
    Text(Box<str>),
    Bytes(Box<[u8]>),
    /// The whole of `config`.
    Config(Arc<raw::OwnedValue>),
    /// A field of the record, and what stands in when it is absent.
    Field(Box<str>, Option<Box<Node>>),
    Record,
    /// `self`.
    Own,
    StreamName,
    OriginalStreamName,
    Variable(usize),
    Attribute(Box<Node>, Box<str>),
    Index(Box<Node>, Box<Node>),
    /// The value, then start, stop and step.
    Slice(Box<[Node; 4]>),
    Unary(UnaryOp, Box<Node>),
    Binary(Box<Node>, Operator, Box<Node>),
    Compare(Box<Node>, Vec<(CmpOp, Node)>),
    Logical(BoolOp, Vec<Node>),
    /// The test, then the values for true and for false.
    Conditional(Box<[Node; 3]>),
    /// One argument for each parameter; a method's first is its receiver.
    Call(&'static Builtin, Vec<Option<Node>>),
    Sequence(Sequence, Vec<Item>),
    /// Keys and values; without a key, a dict to merge in.
    Dict(Vec<(Option<Node>, Node)>),
    /// The clauses, and the item that each pass yields.
    Comprehension(Sequence, Vec<Clause>, Box<Node>),
    /// The parts of an f-string.
    Joined(Vec<Node>),
    /// A value in an f-string, and its format spec.
    Formatted(Box<Node>, ConversionFlag, Box<Node>),
}

#[derive(Debug)]
pub enum Item {
    One(Node),
    /// `*items`.
    Spread(Node),
}

#[derive(Debug)]
pub enum Clause {
    For(Target, Node),
    If(Node),
}

#[derive(Debug)]
pub enum Target {
    Variable(usize),
    Unpack(Vec<Target>),
}

impl Node {
    pub const NONE: Self = Self::Constant(Value::None);

    pub fn copied_path(&self) -> Option<Vec<String>> {
        let (mut path, key) = match self {
            Self::Field(name, None) => (Vec::new(), name),
            Self::Index(base, key) if let Self::Text(key) = &**key => (base.copied_path()?, key),
            Self::Attribute(base, key) if !attributes::NAMES.contains(&&**key) => (base.copied_path()?, key),
            _ => return None,
        };
        path.push(key.to_string());
        Some(path)
    }

    pub fn result_type(&self) -> Option<ResultType> {
        use ResultType::{Array, Boolean, Integer, Number, Object, String};
        match self {
            Self::Constant(Value::Bool(_)) | Self::Compare(..) | Self::Unary(UnaryOp::Not, _) => Some(Boolean),
            Self::Constant(Value::Int(_)) => Some(Integer),
            Self::Constant(Value::Float(_)) => Some(Number),
            Self::Text(_) | Self::Joined(_) | Self::StreamName | Self::OriginalStreamName => Some(String),
            Self::Record | Self::Config(_) | Self::Dict(_) => Some(Object),
            Self::Sequence(..) | Self::Comprehension(..) => Some(Array),
            Self::Call(builtin, _) => builtin.returns,
            Self::Slice(parts) => parts[0].result_type().filter(|kind| matches!(kind, String | Array)),
            Self::Unary(_, operand) => operand.result_type().filter(|kind| matches!(kind, Integer | Number)),
            Self::Conditional(parts) => common_type(&parts[1..]),
            Self::Logical(_, operands) => common_type(operands),
            Self::Binary(left, operator, right) => binary_type(left.result_type(), *operator, right.result_type()),
            _ => None,
        }
    }

    fn is_always_none(&self) -> bool {
        match self {
            Self::Constant(Value::None) => true,
            Self::Call(builtin, _) => builtin.name() == "fake.seed_instance",
            _ => false,
        }
    }
}

/// The type of a choice among these.
fn common_type(choices: &[Node]) -> Option<ResultType> {
    let types = choices.iter().filter(|choice| !choice.is_always_none()).map(Node::result_type);
    types.reduce(|one, other| match (one?, other?) {
        (one, other) if one == other => Some(one),
        (ResultType::Integer | ResultType::Number, ResultType::Integer | ResultType::Number) => {
            Some(ResultType::Number)
        }
        _ => None,
    })?
}

fn binary_type(left: Option<ResultType>, operator: Operator, right: Option<ResultType>) -> Option<ResultType> {
    use ResultType::{Array, Date, DateTime, Integer, Number, String};
    match (left, operator, right) {
        (Some(kind @ (String | Array | Date | DateTime)), Operator::Add, _)
        | (_, Operator::Add, Some(kind @ (String | Array)))
        | (Some(kind @ String), Operator::Mod | Operator::Mult, _) => Some(kind),
        (Some(Integer), Operator::Pow, Some(Integer)) => None,
        (Some(Integer | Number), Operator::Div, _) => Some(Number),
        (Some(Integer), _, Some(Integer)) => Some(Integer),
        (Some(Integer | Number), _, Some(Integer | Number)) => Some(Number),
        _ => None,
    }
}
