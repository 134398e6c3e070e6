//! What each word of a statement is, as far as its neighbours tell, before it has been parsed.

use std::collections::HashSet;

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Word};

/// The words after which a table is named.
const BEFORE_TABLE: [Keyword; 12] = [
    Keyword::COPY,
    Keyword::DESCRIBE,
    Keyword::EXISTS,
    Keyword::FROM,
    Keyword::INTO,
    Keyword::JOIN,
    Keyword::OVERWRITE,
    Keyword::TABLE,
    Keyword::TRUNCATE,
    Keyword::UPDATE,
    Keyword::USING,
    Keyword::VIEW,
];

/// The words that start a clause.
const CLAUSES: [Keyword; 7] = [
    Keyword::SELECT,
    Keyword::FROM,
    Keyword::WHERE,
    Keyword::GROUP,
    Keyword::HAVING,
    Keyword::ORDER,
    Keyword::SET,
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Role {
    /// A part of the name of a table, or of a common table expression.
    Table,
    /// A word before a dot.
    Qualifier,
    /// A word after a dot, and after this one in lower case.
    Member(String),
    /// A new name that outlives the statement: a column's, a struct field's, or a quoted alias
    /// of the result, and later mentions of that alias.
    Fixed,
    Other,
}

/// `tokens` has no spaces or comments, and its first `defining` define a new table.
pub(crate) fn roles(tokens: &[TokenWithSpan], defining: usize) -> Vec<Role> {
    let token =
        |at: Option<usize>| at.and_then(|at| tokens.get(at)).map_or(&Token::EOF, |t| &t.token);
    let keyword = |token: &Token| {
        if let Token::Word(word) = token { word.keyword } else { Keyword::NoKeyword }
    };
    // The clause at each depth of brackets.
    let mut clauses = vec![Keyword::NoKeyword];
    let (mut roles, mut aliases) = (Vec::new(), HashSet::new());
    for (at, TokenWithSpan { token: own, .. }) in tokens.iter().enumerate() {
        let [earlier, before] = [2, 1].map(|steps| token(at.checked_sub(steps)));
        let [after, later] = [1, 2].map(|steps| token(Some(at + steps)));
        let (depth, clause) = (clauses.len() - 1, clauses[clauses.len() - 1]);
        let names_table = match before {
            Token::Comma | Token::LParen => clause == Keyword::FROM,
            Token::Period => at >= 2 && roles[at - 2] == Role::Table,
            _ if keyword(before) == Keyword::DESC => at == 1,
            _ => BEFORE_TABLE.contains(&keyword(before)) && keyword(earlier) != Keyword::DISTINCT,
        };
        roles.push(match (own, earlier) {
            _ if names_table
                || (at >= defining && keyword(after) == Keyword::AS && *later == Token::LParen) =>
            {
                Role::Table
            }
            _ if at < defining || *after == Token::Colon => Role::Fixed,
            _ if *after == Token::Period && *before != Token::Period => Role::Qualifier,
            (_, Token::Word(parent)) if *before == Token::Period => {
                Role::Member(parent.value.to_lowercase())
            }
            (Token::Word(Word { value, quote_style: Some(_), .. }), _) if depth == 0 => {
                match clause {
                    Keyword::SELECT if keyword(before) == Keyword::AS => {
                        aliases.insert(value);
                        Role::Fixed
                    }
                    Keyword::GROUP | Keyword::HAVING | Keyword::ORDER
                        if aliases.contains(value) =>
                    {
                        Role::Fixed
                    }
                    _ => Role::Other,
                }
            }
            _ => Role::Other,
        });
        match own {
            Token::LParen if matches!(keyword(before), Keyword::FROM | Keyword::JOIN) => {
                clauses.push(Keyword::FROM)
            }
            Token::LParen | Token::LBracket | Token::LBrace => clauses.push(Keyword::NoKeyword),
            Token::RParen | Token::RBracket | Token::RBrace if depth > 0 => drop(clauses.pop()),
            _ if CLAUSES.contains(&keyword(own)) && keyword(before) != Keyword::DISTINCT => {
                clauses[depth] = keyword(own)
            }
            _ => {}
        }
    }
    roles
}
