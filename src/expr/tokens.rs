//! Splits an expression into tokens, and decides which words are SQL and which are fields.
//!
//! A word is a field wherever a value may start, unless what follows shows it to be something else.
//! Fields are then quoted, so the parser never takes `from`, `user` or `end` for a keyword.

use sqlparser::dialect::Dialect;
use sqlparser::keywords::Keyword;
pub use sqlparser::tokenizer::Token;
use sqlparser::tokenizer::{Tokenizer, Whitespace};

use super::functions::{self, hints};
use super::{CompileError, aggregate};

/// A chain such as `a + b + ...` parses to a tree as deep as it is long, and dropping that tree recurses.
const MAX_OPERATORS: usize = 2000;
/// Each one reads the text again.
const MAX_REPAIRS: usize = 100;
/// The words that a value follows.
const BEFORE_VALUE: &[&str] = &[
    "and", "or", "like", "ilike", "between", "when", "then", "else", "from", "for", "in", "escape", "to", "by", "limit",
];
/// Calls that have a syntax of their own.
const SPECIAL_CALLS: &[&str] = &["cast", "try_cast", "extract", "position", "substring", "trim", "any", "all", "some"];
const TRIM_SIDES: &[&str] = &["both", "leading", "trailing"];
const TYPED_LITERALS: &[&str] = &["date", "timestamp", "timestamptz", "json", "jsonb"];

/// PostgreSQL's own rules would read `a=-1` and `a>@timestamp` as having operators named `=-` and `>@`.
#[derive(Debug)]
struct Lexicon;

impl Dialect for Lexicon {
    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_' || character == '@'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        character.is_alphanumeric() || character == '_' || character == '$' || character == '@'
    }

    fn is_delimited_identifier_start(&self, character: char) -> bool {
        character == '"'
    }

    fn supports_string_escape_constant(&self) -> bool {
        true
    }
}

pub struct Tokens {
    pub tokens: Vec<Token>,
    /// The name in a closing `AS name`, which is not among the tokens.
    pub alias: Option<String>,
}

impl Tokens {
    pub fn without_alias(self) -> Result<Vec<Token>, CompileError> {
        match self.alias {
            Some(alias) => {
                Err(CompileError::new("an expression cannot be named here", format!("remove \"AS {alias}\"")))
            }
            None => Ok(self.tokens),
        }
    }
}

pub fn read(text: &str) -> Result<Tokens, CompileError> {
    let mut tokens = tokenize(text)?;
    split_less_than_at(&mut tokens);
    tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
    if tokens.is_empty() {
        return Err(CompileError::new("the expression is empty", "write a field name or an SQL expression"));
    }
    refuse_over(&tokens)?;
    mark_fields(&mut tokens)?;
    mark_lambdas(&mut tokens);
    let alias = match tokens.as_slice() {
        [_, .., keyword, Token::Word(name)] if is_word(Some(keyword), &["as"]) => Some(name.value.clone()),
        _ => None,
    };
    tokens.truncate(tokens.len() - if alias.is_some() { 2 } else { 0 });
    Ok(Tokens { tokens, alias })
}

fn tokenize(text: &str) -> Result<Vec<Token>, CompileError> {
    let (mut text, mut repairs) = (text.to_owned(), 0);
    loop {
        let error = match Tokenizer::new(&Lexicon, &text).tokenize() {
            Ok(tokens) => return Ok(tokens),
            Err(error) => error,
        };
        // The tokenizer takes the `._` of `kafka_key()._id` for a bad number. A space after the dot settles it.
        let earlier_lines = text.split_inclusive('\n').take((error.location.line as usize).saturating_sub(1));
        let line = earlier_lines.map(str::len).sum::<usize>();
        let column = text[line..].char_indices().nth((error.location.column as usize).saturating_sub(1));
        match column.map(|(at, _)| line + at) {
            Some(at) if text[at..].starts_with("._") && repairs < MAX_REPAIRS => text.insert(at + 1, ' '),
            _ => {
                return Err(CompileError::new(
                    format!("the expression cannot be read: {}", error.message.to_lowercase()),
                    "put text between 'single quotes' and unusual field names between \"double quotes\"",
                ));
            }
        }
        repairs += 1;
    }
}

/// `a<@timestamp` is a comparison with a field, and not the operator `<@`.
fn split_less_than_at(tokens: &mut [Token]) {
    for at in 0..tokens.len() {
        if let [operator @ Token::ArrowAt, Token::Word(word), ..] = &mut tokens[at..]
            && word.quote_style.is_none()
        {
            *operator = Token::Lt;
            word.value.insert(0, '@');
        }
    }
}

fn refuse_over(tokens: &[Token]) -> Result<(), CompileError> {
    let (mut open, mut closed) = (Vec::new(), None);
    for (at, token) in tokens.iter().enumerate() {
        match token {
            // `FILTER (...)` belongs to the call before it.
            Token::LParen if at > 0 && closed.is_some() && is_word(tokens.get(at - 1), &["filter"]) => {
                open.push(closed)
            }
            Token::LParen => open.push(at.checked_sub(1).map(|before| &tokens[before])),
            Token::RParen => closed = open.pop().flatten(),
            _ if let Some(Token::Word(name)) = closed
                && tokens[at - 1] == Token::RParen
                && is_word(Some(token), &["over"]) =>
            {
                return Err(hints::over(&name.value.to_lowercase()));
            }
            _ => {}
        }
    }
    Ok(())
}

fn is_word(token: Option<&Token>, words: &[&str]) -> bool {
    matches!(token, Some(Token::Word(word))
        if word.quote_style.is_none() && words.iter().any(|known| word.value.eq_ignore_ascii_case(known)))
}

/// What a word is, in a place where a value may start.
enum Role {
    Field,
    Function,
    /// SQL that a value follows, such as `NOT`.
    Prefix,
    /// SQL that stands for a value, such as `NULL`.
    Whole,
    /// The `FROM` of `trim(BOTH FROM x)`, which means nothing and which the parser does not take.
    Noise,
}

fn mark_fields(tokens: &mut [Token]) -> Result<(), CompileError> {
    let (mut value_next, mut operators) = (true, 0);
    for at in 0..tokens.len() {
        let is_punctuation = matches!(tokens[at], Token::Comma | Token::RParen | Token::RBracket);
        operators += usize::from(!value_next && !is_punctuation);
        if operators > MAX_OPERATORS {
            return Err(CompileError::new(
                format!("the expression has more than {MAX_OPERATORS} operators"),
                "use IN (...) for a long list of values, or split it over several steps",
            ));
        }
        let role = if value_next { role(tokens, at)? } else { None };
        let (before, token) = (&tokens[..at], Some(&tokens[at]));
        let at_time_zone = is_word(token, &["zone"]) && is_word(before.iter().nth_back(1), &["at"]);
        let is_infix = at_time_zone || is_word(token, BEFORE_VALUE);
        value_next = match (&mut tokens[at], role) {
            (Token::Word(word), Some(Role::Field)) => {
                (word.quote_style, word.keyword) = (Some('"'), Keyword::NoKeyword);
                false
            }
            (Token::Word(word), Some(Role::Function)) => {
                // Another dialect's function may have a syntax of its own, and the parser's error would hide the hint.
                let name = word.value.to_lowercase();
                if !aggregate::NAMES.contains(&name.as_str()) {
                    functions::find(&name)?;
                }
                word.keyword = Keyword::NoKeyword;
                true
            }
            (token, Some(Role::Noise)) => {
                *token = Token::Whitespace(Whitespace::Space);
                true
            }
            (Token::Word(_), Some(role)) => matches!(role, Role::Prefix),
            (Token::Word(_), None) => is_infix,
            (token, _) if *token == Token::Placeholder("?".to_owned()) => {
                *token = Token::Question;
                true
            }
            (Token::RParen | Token::RBracket | Token::DoubleColon, _) => false,
            (token, _) => !is_literal(token),
        };
    }
    Ok(())
}

/// Turns the `->` of `filter(items, x -> ...)` into `=>`, which the parser does not take for the operator on JSON.
fn mark_lambdas(tokens: &mut [Token]) {
    // For each bracket that is open, whether a lambda may follow its next comma.
    let mut open = Vec::new();
    for at in 0..tokens.len() {
        let takes_lambda = matches!(&tokens[..at], [.., Token::Word(name)]
            if name.quote_style.is_none()
                && tokens[at] == Token::LParen
                && functions::takes_lambda(&name.value.to_lowercase()));
        match &mut tokens[at..] {
            [Token::LParen | Token::LBracket, ..] => open.push(takes_lambda),
            [Token::RParen | Token::RBracket, ..] => _ = open.pop(),
            [Token::Comma, Token::Word(_), arrow @ Token::Arrow, ..] if open.last() == Some(&true) => {
                *arrow = Token::RArrow
            }
            _ => {}
        }
    }
}

fn is_literal(token: &Token) -> bool {
    matches!(token, Token::Number(..) | Token::SingleQuotedString(_) | Token::EscapedStringLiteral(_))
}

fn role(tokens: &[Token], at: usize) -> Result<Option<Role>, CompileError> {
    let Token::Word(word) = &tokens[at] else { return Ok(None) };
    let back = |steps: usize| at.checked_sub(steps).map(|at| &tokens[at]);
    let (previous, next) = (back(1), tokens.get(at + 1));
    if word.quote_style.is_some() || previous == Some(&Token::Period) {
        return Ok(Some(Role::Field));
    }
    let is = |words: &[&str]| is_word(Some(&tokens[at]), words);
    let opens = |call: &str| previous == Some(&Token::LParen) && is_word(back(2), &[call]);
    let literal_next = next.is_some_and(is_literal);
    let value_next = literal_next
        || matches!(next, Some(Token::LParen | Token::Minus))
        || (matches!(next, Some(Token::Word(_))) && !is_word(next, &["is", "in", "and", "or", "like", "as", "then"]));
    let is_prefix = is(&["not"])
        || (is(&["case"]) && value_next && tokens[at..].iter().any(|later| is_word(Some(later), &["when"])))
        || (is(&["when"]) && is_word(previous, &["case"]))
        || (is(&["where"]) && opens("filter"))
        || (is(&["distinct"]) && previous == Some(&Token::LParen) && value_next)
        || (is(TRIM_SIDES) && opens("trim") && value_next)
        || (is(&["interval"]) && literal_next)
        || (is(&["array"]) && next == Some(&Token::LBracket))
        || (is(SPECIAL_CALLS) && next == Some(&Token::LParen));
    let is_whole = is(&["null", "true", "false"])
        || (opens("extract") && is_word(next, &["from"]))
        || (is(TYPED_LITERALS) && (literal_next || is_word(next, &["with", "without"])));
    if is(&["current_timestamp", "current_date", "current_time", "localtimestamp"]) {
        return Err(hints::not_repeatable(&word.value));
    }
    Ok(Some(match next {
        _ if is(&["from"]) && value_next && (opens("trim") || is_word(previous, TRIM_SIDES)) => Role::Noise,
        _ if is_prefix => Role::Prefix,
        _ if is_whole => Role::Whole,
        Some(Token::LParen) => Role::Function,
        _ => Role::Field,
    }))
}
