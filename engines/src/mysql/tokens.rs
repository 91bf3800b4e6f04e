//! Cuts a statement that the server has accepted into words, for finding the names in it.

use qrep_common::shape::TableName;

#[derive(Debug, Clone, PartialEq)]
pub enum Token {
    Word(String),
    /// In backticks, or in double quotes, which some modes read as a name.
    Quoted(String),
    Text(String),
    Sign(char),
}

impl Token {
    pub fn is(&self, keyword: &str) -> bool {
        matches!(self, Token::Word(word) if word.eq_ignore_ascii_case(keyword))
    }

    pub fn name(&self) -> Option<&str> {
        match self {
            Token::Word(name) | Token::Quoted(name) => Some(name),
            Token::Text(_) | Token::Sign(_) => None,
        }
    }
}

/// Iterates over the tokens. What is in a comment that the server runs counts as code.
#[derive(Clone)]
pub struct Tokens<'a> {
    pub rest: &'a str,
    has_escapes: bool,
}

impl<'a> Tokens<'a> {
    /// `has_escapes` is false under `NO_BACKSLASH_ESCAPES`.
    pub fn new(sql: &'a str, has_escapes: bool) -> Self {
        Self { rest: sql, has_escapes }
    }

    fn skip_blanks(&mut self) {
        loop {
            let rest = self.rest.trim_ascii_start();
            let after = |end| rest[1..].split_once(end).map_or("", |(_, after)| after);
            let is_dashed =
                rest.strip_prefix("--").is_some_and(|next| next.bytes().next().is_none_or(|byte| byte <= b' '));
            self.rest = if let Some(code) = rest.strip_prefix("/*!").or(rest.strip_prefix("/*M!")) {
                code.trim_start_matches(|c: char| c.is_ascii_digit())
            } else if let Some(comment) = rest.strip_prefix("/*") {
                comment.split_once("*/").map_or("", |(_, after)| after)
            } else if let Some(after_code) = rest.strip_prefix("*/") {
                after_code
            } else if is_dashed || rest.starts_with('#') {
                after("\n")
            } else {
                self.rest = rest;
                return;
            };
        }
    }

    fn quoted(&mut self, quote: char) -> String {
        let (mut text, mut chars) = (String::new(), self.rest[1..].chars());
        while let Some(c) = chars.next() {
            if c == quote && !chars.as_str().starts_with(quote) {
                break;
            } else if c == quote {
                text.extend(chars.next());
            } else if c == '\\' && quote != '`' && self.has_escapes {
                text.extend(chars.next().map(|escaped| match escaped {
                    '0' => '\0',
                    'n' => '\n',
                    'r' => '\r',
                    other => other,
                }));
            } else {
                text.push(c);
            }
        }
        self.rest = chars.as_str();
        text
    }

    pub fn peek(&self) -> Option<Token> {
        self.clone().next()
    }

    /// Moves past these keywords if they come next.
    pub fn eat(&mut self, keywords: &str) -> bool {
        let mut ahead = self.clone();
        let is_there = keywords.split(' ').all(|keyword| ahead.next().is_some_and(|token| token.is(keyword)));
        if is_there {
            *self = ahead;
        }
        is_there
    }

    /// Moves past the first place where these keywords stand, or to the end.
    pub fn pass(&mut self, keywords: &str) -> bool {
        while !self.eat(keywords) {
            if self.next().is_none() {
                return false;
            }
        }
        true
    }

    /// Takes any one token.
    pub fn name(&mut self) -> Option<String> {
        self.next()?.name().map(str::to_owned)
    }

    /// Takes a name of one or two parts, or else any one token. `schema` is that of a bare name.
    pub fn table(&mut self, schema: &str) -> Option<TableName> {
        let first = self.next()?.name()?.to_owned();
        if self.peek() != Some(Token::Sign('.')) {
            return Some(TableName { schema: schema.into(), name: first });
        }
        let name = self.nth(1).and_then(|second| second.name().map(str::to_owned));
        // In `orders.*`, the first part is the table.
        Some(name.map_or_else(
            || TableName { schema: schema.into(), name: first.clone() },
            |name| TableName { schema: first.clone(), name },
        ))
    }

    /// The names up to the next closing parenthesis.
    pub fn names_in_parentheses(&mut self) -> Vec<String> {
        self.take_while(|token| *token != Token::Sign(')'))
            .filter_map(|token| token.name().map(str::to_owned))
            .collect()
    }
}

impl Iterator for Tokens<'_> {
    type Item = Token;

    fn next(&mut self) -> Option<Token> {
        self.skip_blanks();
        let is_letter = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '$') || !c.is_ascii();
        Some(match self.rest.chars().next()? {
            quote @ ('`' | '"') => Token::Quoted(self.quoted(quote)),
            '\'' => Token::Text(self.quoted('\'')),
            first if is_letter(first) => {
                let (word, rest) = self.rest.split_at(self.rest.find(|c| !is_letter(c)).unwrap_or(self.rest.len()));
                self.rest = rest;
                Token::Word(word.into())
            }
            sign => {
                self.rest = &self.rest[1..];
                Token::Sign(sign)
            }
        })
    }
}
