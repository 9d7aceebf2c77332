//! Walks tree-sitter's parse of a command.
//!
//! The grammar is not bash's own: it can misread a here-document, and drop a command on an error.
//! So only listed kinds of node count as understood, and where the tree cannot be trusted the text
//! is also left for [`super::rough`] to cut up.

use std::cell::RefCell;
use std::ops::ControlFlow;

use tree_sitter::{Node, ParseOptions, Parser, Tree};

use super::{Dir, Redirect, Script, Word};
use crate::files::Access;

const MAX_PARSED_BYTES: usize = 128 << 10;
const MAX_DEPTH: usize = 200;
/// How deep substitutions are followed, since each level repeats the text inside it.
const MAX_SUBSTITUTIONS: usize = 8;

/// Nodes that run nothing but what their children run.
const TRANSPARENT: [&str; 29] = [
    "program", "list", "compound_statement", "negated_command", "if_statement", "elif_clause",
    "else_clause", "while_statement", "do_group", "case_statement", "case_item",
    "variable_assignments", "command_name", "concatenation", "string", "string_content",
    "raw_string", "ansi_c_string", "number", "simple_expansion", "variable_name",
    "special_variable_name", "file_descriptor", "herestring_redirect", "heredoc_start",
    "heredoc_content", "heredoc_end", "comment", "extglob_pattern",
];

thread_local! {
    static PARSER: RefCell<Parser> = RefCell::new({
        let mut parser = Parser::new();
        parser.set_language(&tree_sitter_bash::LANGUAGE.into()).expect("the grammar is built for this tree-sitter");
        parser
    });
}

pub(super) struct Parsed<'a> {
    pub script: Script,
    /// The parts of the text that may run more than `script` lists.
    pub unclear: Vec<&'a str>,
}

pub(super) fn parse(text: &str, dir: Dir) -> Parsed<'_> {
    let (script, unclear) = (Script::default(), Vec::new());
    let mut walk = Walk { text, script, unclear, dir, substitutions: 0, is_unreliable: false };
    match syntax_tree(text) {
        Some(tree) => {
            walk.visit(tree.root_node(), 0);
            if tree.root_node().has_error() {
                walk.distrust("it has a syntax error");
            }
        }
        None => walk.distrust("it is too complex to parse"),
    }
    if text.contains(|character: char| {
        (character.is_control() || character.is_whitespace()) && !" \t\n".contains(character)
    }) {
        walk.distrust("it holds control characters or unusual spaces");
    }
    // The grammar takes these for spaces between words; bash does not.
    if text.contains("\\\t")
        || text.match_indices("\\\n").any(|(at, _)| !text[..at].ends_with([' ', '\t']))
    {
        walk.distrust("it continues a line in the middle of a word");
    }
    let unclear = if walk.is_unreliable { vec![text] } else { walk.unclear };
    Parsed { script: walk.script, unclear }
}

/// Gives up when the work outgrows the text, which error recovery can make it do.
fn syntax_tree(text: &str) -> Option<Tree> {
    if text.len() > MAX_PARSED_BYTES {
        return None;
    }
    let mut checks_left = 20 + text.len() / 8;
    let mut on_progress = |_: &_| {
        checks_left = checks_left.saturating_sub(1);
        if checks_left == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    PARSER.with_borrow_mut(|parser| {
        parser.reset();
        let options = ParseOptions::new().progress_callback(&mut on_progress);
        let mut read = |offset: usize, _| text.as_bytes().get(offset..).unwrap_or_default();
        parser.parse_with_options(&mut read, None, Some(options))
    })
}

fn is_plain_name(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn children<'a>(node: Node<'a>) -> Vec<Node<'a>> {
    node.children(&mut node.walk()).collect()
}

struct Walk<'a> {
    text: &'a str,
    script: Script,
    unclear: Vec<&'a str>,
    dir: Dir,
    substitutions: usize,
    is_unreliable: bool,
}

impl<'a> Walk<'a> {
    fn source(&self, node: Node<'_>) -> &'a str {
        self.text.get(node.byte_range()).unwrap_or_default()
    }

    fn doubt(&mut self, why: &'static str) {
        self.script.doubt.get_or_insert(why);
    }

    fn distrust(&mut self, why: &'static str) {
        self.doubt(why);
        self.is_unreliable = true;
    }

    fn visit(&mut self, node: Node<'_>, depth: usize) {
        if depth > MAX_DEPTH || self.substitutions > MAX_SUBSTITUTIONS {
            return self.distrust("it is nested too deeply");
        }
        let source = self.source(node);
        match node.kind() {
            "command" | "declaration_command" | "unset_command" => {
                return self.command(node, &[], depth);
            }
            "redirected_statement" => return self.redirected(node, depth),
            "subshell" | "command_substitution" | "process_substitution" => {
                return self.subshell(node, depth);
            }
            "pipeline" => self.add_phrase(source),
            "file_redirect" => self.redirect(node),
            "heredoc_redirect" => self.check_heredoc(node),
            "variable_assignment" => self.add(vec![Word::new(source)], Vec::new()),
            "for_statement" => {
                let variable =
                    node.child_by_field_name("variable").map_or("", |name| self.source(name));
                self.add(vec![Word::exact(&format!("{variable}="))], Vec::new());
            }
            // A test can run code, through an array's subscript.
            "test_command" => {
                self.add(Vec::new(), source.split_whitespace().map(Word::new).collect());
                let doubt = self.script.doubt;
                self.visit_children(node, depth);
                if !source.contains(['`', '(']) && source.starts_with("[ ") {
                    self.script.doubt = doubt;
                }
                return;
            }
            // Beyond `${NAME}`, an expansion can assign, or evaluate its value as code.
            "expansion" if !is_plain_name(source.trim_matches(['$', '{', '}'])) => {
                self.doubt("it has a complex ${...} expansion");
                self.is_unreliable |= source.contains(['`', '(']);
            }
            "word" if source.contains(['`', '\n']) || source.contains("$(") => {
                self.distrust("a word of it is unclear");
            }
            "word" | "expansion" | "heredoc_body" => {}
            kind if !node.is_named() || TRANSPARENT.contains(&kind) => {}
            _ => self.doubt("it uses shell syntax that toolcell does not follow"),
        }
        self.visit_children(node, depth);
    }

    fn visit_children(&mut self, node: Node<'_>, depth: usize) {
        if node.child_count() > 0 {
            for child in children(node).into_iter().filter(Node::is_named) {
                self.visit(child, depth + 1);
            }
        }
    }

    fn subshell(&mut self, node: Node<'_>, depth: usize) {
        let source = self.source(node);
        if source.starts_with('`') && source.contains('\\') {
            self.distrust("it has escapes inside backquotes");
        }
        let outer = self.dir.clone();
        self.substitutions += 1;
        self.visit_children(node, depth);
        self.substitutions -= 1;
        self.dir = outer;
    }

    /// The grammar files the arguments that follow a redirection under that redirection.
    fn redirected(&mut self, node: Node<'_>, depth: usize) {
        self.add_phrase(self.source(node));
        let body = node.child_by_field_name("body");
        let redirects: Vec<Node<'_>> =
            children(node).into_iter().filter(|child| Some(*child) != body).collect();
        let mut strays = Vec::new();
        for &redirect in &redirects {
            stray_arguments(redirect, &mut strays);
        }
        match body {
            Some(body) if body.kind() == "command" => {
                let before = self.dir.clone();
                self.command(body, &strays, depth + 1);
                // Its files are opened before it can change the folder, unless more commands follow in here.
                if before != self.dir {
                    self.doubt("it redirects a cd");
                }
            }
            // After `a && b`, the grammar hangs the redirection on the whole list.
            _ => {
                if let Some(body) = body {
                    self.visit(body, depth + 1);
                }
                let strays: Vec<Word> =
                    strays.iter().map(|&word| Word::new(self.source(word))).collect();
                if !strays.is_empty() {
                    if let Some(last) = self.script.commands.last_mut() {
                        last.words.extend_from_slice(&strays);
                    }
                    self.distrust("it has arguments after a redirection");
                }
            }
        }
        for redirect in redirects {
            self.visit(redirect, depth + 1);
        }
    }

    fn command(&mut self, node: Node<'_>, strays: &[Node<'_>], depth: usize) {
        let mut assignments = Vec::new();
        let mut words = Vec::<String>::new();
        let mut previous_end = None;
        let own = children(node).into_iter().map(|child| (child, false));
        for (child, is_stray) in own.chain(strays.iter().map(|&stray| (stray, true))) {
            let source = self.source(child);
            match child.kind() {
                "variable_assignment" => self.visit_children(child, depth + 1),
                _ if is_stray => {}
                _ => self.visit(child, depth + 1),
            }
            let touches_previous = previous_end.take() == Some(child.start_byte());
            match child.kind() {
                "file_redirect" | "herestring_redirect" | "comment" => {}
                "variable_assignment" if words.is_empty() => assignments.push(Word::new(source)),
                _ => {
                    let start = words.pop_if(|_| touches_previous).unwrap_or_default();
                    words.push(start + source);
                    previous_end = Some(child.end_byte());
                }
            }
        }
        self.add(assignments, words.into_iter().map(|raw| Word::new(&raw)).collect());
    }

    fn add(&mut self, assignments: Vec<Word>, words: Vec<Word>) {
        self.script.add(&mut self.dir, assignments, words);
    }

    fn add_phrase(&mut self, source: &str) {
        if source.len() <= 1000 {
            self.script.phrases.push(super::word::join(
                source.replace('|', " | ").replace("|  |", "||").split_whitespace(),
            ));
        }
    }

    fn redirect(&mut self, node: Node<'_>) {
        let operator = children(node).into_iter().find(|child| !child.is_named());
        let operator = operator.map_or("", |child| child.kind());
        let Some(destination) = node.child_by_field_name("destination") else { return };
        let target = Word::new(self.source(destination));
        let copies_descriptor = operator.ends_with('&')
            && target.text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
        if !copies_descriptor && destination.kind() != "process_substitution" {
            let access = if operator.contains('>') { Access::Write } else { Access::Read };
            self.script.redirects.push(Redirect { access, target, dir: self.dir.clone() });
        }
    }

    /// Checks the grammar's reading against bash's: the body ends at the first line that is the delimiter.
    fn check_heredoc(&mut self, node: Node<'_>) {
        // One that is not closed is searched to the end of the text, which must not happen for each.
        if self.is_unreliable {
            return;
        }
        let parts = children(node);
        let part = |kind: &str| parts.iter().copied().find(|part| part.kind() == kind);
        let (Some(start), Some(end)) = (part("heredoc_start"), part("heredoc_end")) else {
            return self.distrust("a here-document is not closed");
        };
        let delimiter = Word::new(self.source(start));
        let strips_tabs = part("<<-").is_some();
        let after_start = self.text.get(start.end_byte()..).unwrap_or_default();
        let mut offset = start.end_byte();
        let closing = after_start.split('\n').enumerate().find_map(|(index, line)| {
            offset += line.len() + 1;
            let line = if strips_tabs { line.trim_start_matches('\t') } else { line };
            (index > 0 && line == delimiter.text).then_some(offset - 1)
        });
        if closing != Some(end.end_byte())
            || delimiter.text.contains([';', '&', '|', '<', '>', '(', ')'])
        {
            return self.distrust("the end of a here-document is unclear");
        }
        let between = self.text.get(start.end_byte()..end.start_byte()).unwrap_or_default();
        let body = between.split_once('\n').map_or("", |(_, body)| body);
        if delimiter.raw == delimiter.text
            && (body.contains('`') || ["$(", "${", "$["].iter().any(|start| body.contains(start)))
        {
            self.doubt("a here-document of it has substitutions");
            // The grammar does not see backquotes here.
            self.unclear.extend(body.split('`').skip(1).step_by(2));
            self.unclear
                .extend(body.split("$(").skip(1).filter_map(|inner| inner.split(')').next()));
        }
    }
}

fn stray_arguments<'a>(redirect: Node<'a>, strays: &mut Vec<Node<'a>>) {
    let mut cursor = redirect.walk();
    strays.extend(redirect.children_by_field_name("destination", &mut cursor).skip(1));
    strays.extend(redirect.children_by_field_name("argument", &mut cursor));
    for inner in redirect.children_by_field_name("redirect", &mut cursor) {
        stray_arguments(inner, strays);
    }
}
