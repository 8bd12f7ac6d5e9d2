//! Python's syntax tree to ours: names are classified, calls resolved, and anything outside the subset refused.

use anyhow::{Context as _, Result, bail, ensure};
use ruff_python_ast::{self as ast, CmpOp, ConversionFlag, Expr, FStringPartRef, InterpolatedStringElement, Operator};

use super::Environment;
use super::library::{self, Builtin};
use super::tree::{Clause, Item, Node, Program, Target};
use super::value::{Sequence, Value};
use crate::raw;

/// Bounds the recursion of everything that walks the tree.
const MAX_DEPTH: usize = 100;

pub fn lower(text: &str, syntax: &Expr, environment: &Environment) -> Result<Program> {
    let mut lowering = Lowering {
        environment,
        names: Vec::new(),
        reads_whole_record: false,
        scope: Vec::new(),
        variables: 0,
        depth: 0,
    };
    let root = lowering.node(syntax)?;
    Ok(Program {
        text: text.to_owned(),
        copied_path: root.copied_path(),
        root,
        names: lowering.names,
        reads_whole_record: lowering.reads_whole_record,
        variables: lowering.variables,
        faker: environment.faker.clone(),
    })
}

struct Lowering<'e> {
    environment: &'e Environment,
    names: Vec<String>,
    reads_whole_record: bool,
    /// The comprehension variables in sight, innermost last.
    scope: Vec<(String, usize)>,
    variables: usize,
    depth: usize,
}

impl Lowering<'_> {
    fn node(&mut self, syntax: &Expr) -> Result<Node> {
        let depth = self.depth;
        self.deepen()?;
        let node = self.lowered(syntax);
        self.depth = depth;
        node
    }

    fn deepen(&mut self) -> Result<()> {
        self.depth += 1;
        ensure!(self.depth <= MAX_DEPTH, "it nests more than {MAX_DEPTH} operations deep");
        Ok(())
    }

    fn boxed(&mut self, syntax: &Expr) -> Result<Box<Node>> {
        self.node(syntax).map(Box::new)
    }

    fn optional(&mut self, syntax: Option<&Expr>) -> Result<Node> {
        syntax.map_or(Ok(Node::NONE), |syntax| self.node(syntax))
    }

    fn lowered(&mut self, syntax: &Expr) -> Result<Node> {
        match syntax {
            Expr::NoneLiteral(_) => Ok(Node::NONE),
            Expr::BooleanLiteral(literal) => Ok(Node::Constant(Value::Bool(literal.value))),
            Expr::NumberLiteral(literal) => number(&literal.value),
            Expr::StringLiteral(literal) => Ok(Node::Text(literal.value.to_str().into())),
            Expr::BytesLiteral(literal) => Ok(Node::Bytes(literal.value.bytes().collect())),
            Expr::FString(string) => self.f_string(string),
            Expr::Name(name) => Ok(self.name(name.id.as_str())),
            Expr::Attribute(attribute) => self.attribute(syntax, attribute),
            Expr::Subscript(subscript) => self.subscript(subscript),
            Expr::Call(call) => self.call(call),
            Expr::UnaryOp(unary) => Ok(Node::Unary(unary.op, self.boxed(&unary.operand)?)),
            Expr::BinOp(binary) if binary.op == Operator::MatMult => bail!("the operator @ is not supported"),
            Expr::BinOp(binary) => Ok(Node::Binary(self.boxed(&binary.left)?, binary.op, self.boxed(&binary.right)?)),
            Expr::BoolOp(logical) => {
                Ok(Node::Logical(logical.op, logical.values.iter().map(|one| self.node(one)).collect::<Result<_>>()?))
            }
            Expr::Compare(compare) => self.compare(compare),
            Expr::If(choice) => {
                let parts = [self.node(&choice.test)?, self.node(&choice.body)?, self.node(&choice.orelse)?];
                Ok(Node::Conditional(Box::new(parts)))
            }
            Expr::List(list) => self.sequence(Sequence::List, &list.elts),
            Expr::Tuple(tuple) => self.sequence(Sequence::Tuple, &tuple.elts),
            Expr::Set(set) => self.sequence(Sequence::Set, &set.elts),
            Expr::Dict(dict) => self.dict(dict),
            Expr::ListComp(list) => self.comprehension(Sequence::List, &list.generators, |this| this.node(&list.elt)),
            Expr::Generator(list) => self.comprehension(Sequence::List, &list.generators, |this| this.node(&list.elt)),
            Expr::SetComp(set) => self.comprehension(Sequence::Set, &set.generators, |this| this.node(&set.elt)),
            Expr::DictComp(dict) => self.dict_comprehension(dict),
            Expr::Named(_) => bail!("the operator := is not supported"),
            Expr::Starred(_) => bail!("* unpacks only into a list, a tuple or a set"),
            _ => bail!("it uses syntax that is not supported"),
        }
    }

    fn variable(&self, name: &str) -> Option<usize> {
        self.scope.iter().rev().find(|(bound, _)| bound == name).map(|(_, slot)| *slot)
    }

    fn name(&mut self, name: &str) -> Node {
        match name {
            _ if let Some(slot) = self.variable(name) => Node::Variable(slot),
            "record" | "_" => {
                self.reads_whole_record = true;
                Node::Record
            }
            "self" => Node::Own,
            "config" => Node::Config(self.environment.config.clone()),
            "__stream_name__" => Node::StreamName,
            "__original_stream_name__" => Node::OriginalStreamName,
            _ => self.field(name, None),
        }
    }

    fn field(&mut self, name: &str, default: Option<Node>) -> Node {
        if !self.names.iter().any(|known| known == name) {
            self.names.push(name.to_owned());
        }
        Node::Field(name.into(), default.map(Box::new))
    }

    fn is_record(&self, syntax: &Expr) -> bool {
        matches!(self.dotted_name(syntax).as_deref(), Some("record" | "_"))
    }

    /// `a.b.c`, unless `a` is a comprehension's variable.
    fn dotted_name(&self, syntax: &Expr) -> Option<String> {
        match syntax {
            Expr::Name(name) => self.variable(name.id.as_str()).is_none().then(|| name.id.to_string()),
            Expr::Attribute(attribute) => Some(format!("{}.{}", self.dotted_name(&attribute.value)?, attribute.attr)),
            _ => None,
        }
    }

    fn attribute(&mut self, syntax: &Expr, attribute: &ast::ExprAttribute) -> Result<Node> {
        let key = attribute.attr.as_str();
        if let Some(name) = self.dotted_name(syntax) {
            if let Some(constant) = library::dates::constant(&name) {
                return Ok(Node::Constant(constant));
            }
            if library::is_in_module(&name) {
                bail!("{name} is not a value; call it as {name}(), or write a field as record[\"name\"]");
            }
        }
        if self.is_record(&attribute.value) {
            return Ok(self.field(key, None));
        }
        ensure!(!(key.starts_with("__") && key.ends_with("__")), "the attribute {key} is not supported");
        let base = self.boxed(&attribute.value)?;
        Ok(config_text(&base, key).unwrap_or_else(|| Node::Attribute(base, key.into())))
    }

    fn subscript(&mut self, subscript: &ast::ExprSubscript) -> Result<Node> {
        match &*subscript.slice {
            Expr::StringLiteral(key) if self.is_record(&subscript.value) => Ok(self.field(key.value.to_str(), None)),
            Expr::StringLiteral(key) => {
                let (base, key) = (self.boxed(&subscript.value)?, key.value.to_str());
                Ok(config_text(&base, key).unwrap_or_else(|| Node::Index(base, Box::new(Node::Text(key.into())))))
            }
            Expr::Slice(slice) => Ok(Node::Slice(Box::new([
                self.node(&subscript.value)?,
                self.optional(slice.lower.as_deref())?,
                self.optional(slice.upper.as_deref())?,
                self.optional(slice.step.as_deref())?,
            ]))),
            key => Ok(Node::Index(self.boxed(&subscript.value)?, self.boxed(key)?)),
        }
    }

    fn compare(&mut self, compare: &ast::ExprCompare) -> Result<Node> {
        let mut links = Vec::<(CmpOp, Node)>::new();
        for (operator, operand) in compare.ops.iter().zip(compare.comparators()) {
            links.push((*operator, self.node(operand)?));
        }
        Ok(Node::Compare(self.boxed(compare.first_operand())?, links))
    }

    fn sequence(&mut self, kind: Sequence, items: &[Expr]) -> Result<Node> {
        let items = items.iter().map(|item| match item {
            Expr::Starred(starred) => self.node(&starred.value).map(Item::Spread),
            _ => self.node(item).map(Item::One),
        });
        Ok(Node::Sequence(kind, items.collect::<Result<_>>()?))
    }

    fn dict(&mut self, dict: &ast::ExprDict) -> Result<Node> {
        let mut entries = Vec::new();
        for item in &dict.items {
            entries.push((item.key.as_ref().map(|key| self.node(key)).transpose()?, self.node(&item.value)?));
        }
        Ok(Node::Dict(entries))
    }

    fn dict_comprehension(&mut self, dict: &ast::ExprDictComp) -> Result<Node> {
        let key = dict.key.as_ref().context("** is not supported in a comprehension")?;
        let pairs = self.comprehension(Sequence::List, &dict.generators, |this| {
            Ok(Node::Sequence(Sequence::Tuple, vec![Item::One(this.node(key)?), Item::One(this.node(&dict.value)?)]))
        })?;
        Ok(Node::Call(library::function("dict")?, vec![Some(pairs), None]))
    }

    fn comprehension(
        &mut self,
        kind: Sequence,
        generators: &[ast::Comprehension],
        item: impl FnOnce(&mut Self) -> Result<Node>,
    ) -> Result<Node> {
        let outer_scope = self.scope.len();
        let mut clauses = Vec::new();
        for generator in generators {
            ensure!(!generator.is_async, "async is not supported");
            self.deepen()?;
            let source = self.node(&generator.iter)?;
            clauses.push(Clause::For(self.target(&generator.target)?, source));
            for condition in &generator.ifs {
                self.deepen()?;
                clauses.push(Clause::If(self.node(condition)?));
            }
        }
        let item = item(self)?;
        self.scope.truncate(outer_scope);
        Ok(Node::Comprehension(kind, clauses, Box::new(item)))
    }

    fn target(&mut self, syntax: &Expr) -> Result<Target> {
        match syntax {
            Expr::Name(name) => {
                self.scope.push((name.id.to_string(), self.variables));
                self.variables += 1;
                Ok(Target::Variable(self.variables - 1))
            }
            Expr::Tuple(ast::ExprTuple { elts, .. }) | Expr::List(ast::ExprList { elts, .. }) => {
                elts.iter().map(|part| self.target(part)).collect::<Result<_>>().map(Target::Unpack)
            }
            _ => bail!("only names may follow `for`"),
        }
    }

    fn f_string(&mut self, string: &ast::ExprFString) -> Result<Node> {
        let mut parts = Vec::new();
        for part in string.value.iter() {
            parts.push(match part {
                FStringPartRef::Literal(literal) => Node::Text(literal.value.clone()),
                FStringPartRef::FString(string) => self.interpolated(&string.elements)?,
            });
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { Node::Joined(parts) })
    }

    fn interpolated(&mut self, elements: &[InterpolatedStringElement]) -> Result<Node> {
        let parts = elements.iter().map(|element| match element {
            InterpolatedStringElement::Literal(literal) => Ok(Node::Text(literal.value.clone())),
            InterpolatedStringElement::Interpolation(field) => {
                ensure!(field.debug_text.is_none(), "= is not supported in an f-string");
                ensure!(field.conversion != ConversionFlag::Ascii, "!a is not supported in an f-string");
                let spec = match &field.format_spec {
                    Some(spec) => self.interpolated(&spec.elements)?,
                    None => Node::Text("".into()),
                };
                Ok(Node::Formatted(self.boxed(&field.expression)?, field.conversion, Box::new(spec)))
            }
        });
        parts.collect::<Result<_>>().map(Node::Joined)
    }

    fn call(&mut self, call: &ast::ExprCall) -> Result<Node> {
        let name = self.dotted_name(&call.func);
        match (&*call.func, name) {
            (Expr::Name(_), Some(name)) => self.bind(library::function(&name)?, None, &call.arguments),
            (_, Some(name)) if library::is_in_module(&name) => {
                self.bind(library::function(&name)?, None, &call.arguments)
            }
            (Expr::Attribute(method), _) => {
                if let [Expr::StringLiteral(key), default @ ..] = &call.arguments.args[..]
                    && method.attr.as_str() == "get"
                    && self.is_record(&method.value)
                    && default.len() <= 1
                    && call.arguments.keywords.is_empty()
                {
                    let default = self.optional(default.first())?;
                    return Ok(self.field(key.value.to_str(), Some(default)));
                }
                let builtin = library::method(method.attr.as_str())?;
                let receiver = self.node(&method.value)?;
                self.bind(builtin, Some(receiver), &call.arguments)
            }
            _ => bail!("only functions and methods can be called"),
        }
    }

    /// Puts each argument in the place of its parameter.
    fn bind(&mut self, builtin: &'static Builtin, receiver: Option<Node>, given: &ast::Arguments) -> Result<Node> {
        let name = builtin.name();
        let mut positional = &given.args[..];
        let mut keywords: Vec<_> = given.keywords.iter().collect();
        let mut arguments: Vec<_> = receiver.into_iter().map(Some).collect();
        let mut missing = None;
        for parameter in builtin.parameters() {
            let bare = parameter.trim_end_matches('?');
            arguments.push(if parameter.starts_with("**") {
                let entries = keywords.drain(..).map(|keyword| {
                    Ok((keyword.arg.as_ref().map(|key| Node::Text(key.as_str().into())), self.node(&keyword.value)?))
                });
                Some(Node::Dict(entries.collect::<Result<_>>()?))
            } else if parameter.starts_with('*') {
                Some(self.sequence(Sequence::Tuple, std::mem::take(&mut positional))?)
            } else {
                let is_named = |keyword: &&ast::Keyword| keyword.arg.as_ref().is_some_and(|key| key.as_str() == bare);
                let by_name = || keywords.iter().position(is_named).map(|index| &keywords.remove(index).value);
                let syntax = positional.split_off_first().or_else(by_name);
                missing = missing.or((syntax.is_none() && bare == parameter).then_some(bare));
                syntax.map(|syntax| self.argument(name, bare, syntax)).transpose()?
            });
        }
        ensure!(positional.is_empty(), "{name}() is given too many arguments");
        if let Some(keyword) = keywords.first() {
            bail!("{name}() does not take {}", keyword.arg.as_ref().map_or("**", |key| key.as_str()));
        }
        if let Some(parameter) = missing {
            bail!("{name}() lacks its argument `{parameter}`");
        }
        Ok(Node::Call(builtin, arguments))
    }

    /// Types are not values here, so the two parameters that take one are given its name.
    fn argument(&mut self, function: &str, parameter: &str, syntax: &Expr) -> Result<Node> {
        match (function, parameter) {
            ("json.dumps", "default") => {
                ensure!(self.dotted_name(syntax).as_deref() == Some("str"), "json.dumps() takes only default=str");
                Ok(Node::NONE)
            }
            ("isinstance", "types") => {
                let types =
                    if let Expr::Tuple(tuple) = syntax { &tuple.elts[..] } else { std::slice::from_ref(syntax) };
                let names = types.iter().map(|syntax| {
                    let name = self.dotted_name(syntax).and_then(|name| library::functions::type_named(&name));
                    Ok(Item::One(Node::Constant(Value::Str(name.context("isinstance() does not know that type")?))))
                });
                Ok(Node::Sequence(Sequence::Tuple, names.collect::<Result<_>>()?))
            }
            _ => self.node(syntax),
        }
    }
}

fn number(literal: &ast::Number) -> Result<Node> {
    match literal {
        ast::Number::Int(number) => {
            Ok(Node::Constant(Value::Int(number.as_i64().context("an integer is written with more than 64 bits")?)))
        }
        ast::Number::Float(number) => Ok(Node::Constant(Value::Float(*number))),
        ast::Number::Complex { .. } => bail!("complex numbers are not supported"),
    }
}

/// A string of `config`, such as a salt, is looked up once, which also makes its type known.
fn config_text(base: &Node, key: &str) -> Option<Node> {
    let Node::Config(config) = base else { return None };
    let value = config.as_value().get(key).filter(|value| value.kind == raw::Type::String)?;
    Some(Node::Text(str::from_utf8(value.bytes).ok()?.into()))
}
