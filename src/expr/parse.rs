//! Text to Python's syntax tree. The parser recurses without a bound, so the tokens are measured first.

use anyhow::{Result, anyhow, bail, ensure};
use ruff_python_ast::token::TokenKind;
use ruff_python_ast::{Expr, Mod};
use ruff_python_parser::{Mode, ParseOptions, lexer};

const MAX_LENGTH: usize = 100_000;
const MAX_BRACKETS: usize = 32;
const MAX_OPERATORS: usize = 300;

/// As if in parentheses, so that an expression may span lines.
const MODE: Mode = Mode::ParenthesizedExpression;

pub fn parse(text: &str) -> Result<Expr> {
    ensure!(text.len() <= MAX_LENGTH, "it is longer than {MAX_LENGTH} bytes");
    ensure!(!text.trim().is_empty(), "it is empty; the empty string is written ''");
    check_tokens(text)?;
    let parsed = ruff_python_parser::parse(text, ParseOptions::from(MODE)).map_err(|error| {
        let column = text.get(..error.location.start().to_usize()).map_or(0, |before| before.chars().count());
        anyhow!("syntax error at character {}: {}", column + 1, error.error)
    })?;
    match parsed.into_syntax() {
        Mod::Expression(expression) => Ok(*expression.body),
        Mod::Module(_) => bail!("it is not an expression"),
    }
}

/// An open bracket.
struct Bracket {
    closer: TokenKind,
    operators_before: usize,
}

/// Each level of the parser's recursion takes an operator or a bracket, and a comma ends those since the last bracket.
fn check_tokens(text: &str) -> Result<()> {
    let mut tokens = lexer::lex(text, MODE);
    let mut open = Vec::<Bracket>::new();
    let mut operators = 0;
    loop {
        let token = tokens.next_token();
        let closer = match token {
            TokenKind::Lpar => Some(TokenKind::Rpar),
            TokenKind::Lsqb => Some(TokenKind::Rsqb),
            TokenKind::Lbrace => Some(TokenKind::Rbrace),
            _ => None,
        };
        match token {
            TokenKind::EndOfFile => break,
            TokenKind::Unknown => bail!("syntax error: an unclosed quote or bracket, or a stray character"),
            TokenKind::Lambda | TokenKind::Yield => bail!("{token} is not supported"),
            TokenKind::Equal if open.is_empty() => bail!("syntax error: = does not compare; write =="),
            TokenKind::Comma => operators = open.last().map_or(0, |bracket| bracket.operators_before),
            TokenKind::Rpar | TokenKind::Rsqb | TokenKind::Rbrace => match open.pop() {
                Some(bracket) if bracket.closer == token => operators = bracket.operators_before,
                _ => bail!("syntax error: {token} closes nothing"),
            },
            _ if token.is_operator() || token.is_keyword() => operators += 1,
            _ => {}
        }
        open.extend(closer.map(|closer| Bracket { closer, operators_before: operators }));
        ensure!(open.len() <= MAX_BRACKETS, "its brackets nest more than {MAX_BRACKETS} deep");
        ensure!(operators <= MAX_OPERATORS, "it chains more than {MAX_OPERATORS} operators");
    }
    ensure!(open.is_empty(), "syntax error: a bracket is not closed");
    Ok(())
}
