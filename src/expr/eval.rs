//! Walks the tree for one row.

use ruff_python_ast::{BoolOp, CmpOp, ConversionFlag};

use super::arena::Arena;
use super::library::faker::FakerState;
use super::library::{Builtin, Call, attributes, collections};
use super::tree::{Clause, Item, Node, Target};
use super::value::{Sequence, Value};
use super::{Context, Error, Expression, Record, Result, arithmetic, compare, format, text};
use crate::raw;

/// Values live for `'a`; the row that they may borrow from, for `'row`.
pub struct Evaluator<'a, 'row> {
    pub arena: &'a Arena,
    expression: &'a Expression,
    record: &'a dyn Record<'row>,
    own: Option<raw::Value<'row>>,
    faker: &'a mut FakerState,
    variables: Vec<Value<'a>>,
}

impl<'a, 'row: 'a> Evaluator<'a, 'row> {
    #[inline]
    pub fn new(
        expression: &'a Expression,
        record: &'a dyn Record<'row>,
        own: Option<raw::Value<'row>>,
        context: &'a mut Context,
    ) -> Self {
        context.arena.reset();
        let variables = vec![Value::None; expression.program.variables];
        Self { arena: &context.arena, expression, record, own, faker: &mut context.faker, variables }
    }

    pub fn eval(&mut self, node: &'a Node) -> Result<Value<'a>> {
        let arena = self.arena;
        arena.spend_steps(1)?;
        match node {
            Node::Constant(value) => Ok(*value),
            Node::Text(text) => Ok(Value::Str(text)),
            Node::Bytes(bytes) => Ok(Value::Bytes(bytes)),
            Node::Config(config) => Ok(Value::Bson(config.as_value())),
            Node::Field(name, default) => self.field(name, default.as_deref()),
            Node::Record => self.whole_record(),
            Node::Own => Value::decode(self.own.ok_or_else(no_self)?, arena),
            Node::StreamName => Ok(Value::Str(&self.expression.stream.alias)),
            Node::OriginalStreamName => Ok(Value::Str(&self.expression.stream.original)),
            Node::Variable(slot) => Ok(self.variables[*slot]),
            Node::Attribute(base, name) => self.attribute(base, name),
            Node::Index(base, key) => self.index(base, key),
            Node::Slice(parts) => self.slice(parts),
            Node::Unary(operator, operand) => arithmetic::unary(*operator, self.eval(operand)?, arena),
            Node::Binary(left, operator, right) => {
                arithmetic::binary(self.eval(left)?, *operator, self.eval(right)?, arena)
            }
            Node::Compare(first, links) => self.compare(first, links).map(Value::Bool),
            Node::Logical(operator, operands) => self.logical(*operator, operands),
            Node::Conditional(parts) => {
                let chosen = if self.eval(&parts[0])?.is_true() { 1 } else { 2 };
                self.eval(&parts[chosen])
            }
            Node::Call(builtin, arguments) => self.call(builtin, arguments),
            Node::Sequence(kind, items) => self.sequence(*kind, items),
            Node::Dict(entries) => self.dict(entries),
            Node::Comprehension(kind, clauses, item) => {
                let mut items = Vec::new();
                self.comprehend(clauses, item, &mut items)?;
                Value::sequence(*kind, &items, arena)
            }
            Node::Joined(parts) => self.joined(parts),
            Node::Formatted(value, conversion, spec) => self.formatted(value, *conversion, spec),
        }
    }

    fn field(&mut self, name: &str, default: Option<&'a Node>) -> Result<Value<'a>> {
        match (self.record.field(name), default) {
            (Some(value), _) => Value::decode(value, self.arena),
            (None, Some(default)) => self.eval(default),
            (None, None) => {
                Err(Error::new(format!("the record has no field {name:?}; record.get({name:?}) allows that")))
            }
        }
    }

    fn whole_record(&mut self) -> Result<Value<'a>> {
        let mut pairs = Vec::new();
        for name in self.record.names() {
            if let Some(value) = self.record.field(&name) {
                pairs.push((self.arena.text(&name)?, Value::decode(value, self.arena)?));
            }
        }
        Value::dict(pairs, self.arena)
    }

    fn attribute(&mut self, base: &'a Node, name: &'a str) -> Result<Value<'a>> {
        let value = self.eval(base)?;
        if value.is_dict() {
            return value.lookup(Value::Str(name), self.arena)?.ok_or_else(|| missing_key(base, Some(name)));
        }
        attributes::get(value, name).ok_or_else(|| Error::new(format!("{} has no attribute {name}", value.type_name())))
    }

    fn index(&mut self, base: &'a Node, key: &'a Node) -> Result<Value<'a>> {
        let (value, position) = (self.eval(base)?, self.eval(key)?);
        if value.is_dict() {
            // A computed key may be a document's value, so only a written one is named.
            let written = if let Node::Text(name) = key { Some(&**name) } else { None };
            return value.lookup(position, self.arena)?.ok_or_else(|| missing_key(base, written));
        }
        collections::item_at(value, position, self.arena)
    }

    fn slice(&mut self, [value, start, stop, step]: &'a [Node; 4]) -> Result<Value<'a>> {
        collections::slice(self.eval(value)?, [self.eval(start)?, self.eval(stop)?, self.eval(step)?], self.arena)
    }

    fn compare(&mut self, first: &'a Node, links: &'a [(CmpOp, Node)]) -> Result<bool> {
        let mut left = self.eval(first)?;
        for (operator, operand) in links {
            let right = self.eval(operand)?;
            if !compare::holds(left, *operator, right, self.arena)? {
                return Ok(false);
            }
            left = right;
        }
        Ok(true)
    }

    fn logical(&mut self, operator: BoolOp, operands: &'a [Node]) -> Result<Value<'a>> {
        let mut value = Value::None;
        for operand in operands {
            value = self.eval(operand)?;
            if value.is_true() == (operator == BoolOp::Or) {
                break;
            }
        }
        Ok(value)
    }

    fn call(&mut self, builtin: &'static Builtin, nodes: &'a [Option<Node>]) -> Result<Value<'a>> {
        let arguments = self.arena.slots(nodes.len(), None)?;
        for (argument, node) in arguments.iter_mut().zip(nodes) {
            *argument = node.as_ref().map(|node| self.eval(node)).transpose()?;
        }
        let faker = &self.expression.program.faker;
        builtin.call(&mut Call { arguments, arena: self.arena, faker, faker_state: self.faker })
    }

    fn sequence(&mut self, kind: Sequence, nodes: &'a [Item]) -> Result<Value<'a>> {
        let mut items = Vec::with_capacity(nodes.len());
        for node in nodes {
            match node {
                Item::One(node) => items.push(self.eval(node)?),
                Item::Spread(node) => items.extend(self.eval(node)?.items(self.arena)?),
            }
        }
        Value::sequence(kind, &items, self.arena)
    }

    fn dict(&mut self, entries: &'a [(Option<Node>, Node)]) -> Result<Value<'a>> {
        let mut pairs = Vec::with_capacity(entries.len());
        for (key, value) in entries {
            match key {
                Some(key) => pairs.push((self.eval(key)?, self.eval(value)?)),
                None => pairs.extend(self.eval(value)?.pairs(self.arena)?),
            }
        }
        Value::dict(pairs, self.arena)
    }

    fn comprehend(&mut self, clauses: &'a [Clause], item: &'a Node, items: &mut Vec<Value<'a>>) -> Result<()> {
        match clauses.split_first() {
            None => items.push(self.eval(item)?),
            Some((Clause::If(condition), inner)) => {
                if self.eval(condition)?.is_true() {
                    self.comprehend(inner, item, items)?;
                }
            }
            Some((Clause::For(target, source), inner)) => {
                for value in self.eval(source)?.items(self.arena)? {
                    self.assign(target, *value)?;
                    self.comprehend(inner, item, items)?;
                }
            }
        }
        Ok(())
    }

    fn assign(&mut self, target: &Target, value: Value<'a>) -> Result<()> {
        match target {
            Target::Variable(slot) => self.variables[*slot] = value,
            Target::Unpack(targets) => {
                let values = value.items(self.arena)?;
                if values.len() != targets.len() {
                    return Err(Error::new(format!("an item does not unpack into {} names", targets.len())));
                }
                for (target, value) in targets.iter().zip(values) {
                    self.assign(target, *value)?;
                }
            }
        }
        Ok(())
    }

    fn joined(&mut self, parts: &'a [Node]) -> Result<Value<'a>> {
        let mut joined = String::new();
        for part in parts {
            let part = self.eval(part)?.str()?;
            self.arena.spend_bytes(part.len())?;
            joined.push_str(part);
        }
        self.arena.text(&joined)
    }

    fn formatted(&mut self, value: &'a Node, conversion: ConversionFlag, spec: &'a Node) -> Result<Value<'a>> {
        let value = self.eval(value)?;
        let converted = match conversion {
            ConversionFlag::None => value,
            ConversionFlag::Str => Value::Str(text::str(value, self.arena)?),
            ConversionFlag::Repr | ConversionFlag::Ascii => self.arena.text(&text::repr(value, self.arena)?)?,
        };
        format::with_spec(converted, self.eval(spec)?.str()?, self.arena)
    }
}

fn no_self() -> Error {
    Error::new("`self` has no value, since the record lacks this property")
}

fn missing_key(base: &Node, key: Option<&str>) -> Error {
    Error::new(match (base, key) {
        (Node::Config(_), Some(key)) => format!("stream_map_config has no key {key:?}"),
        (_, Some(key)) => format!("the key {key:?} is missing; .get({key:?}) allows that"),
        (_, None) => "a key is missing; .get() allows that".to_owned(),
    })
}
