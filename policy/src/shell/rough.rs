//! Cuts up text that the grammar cannot be trusted with. Everything between operators counts as a
//! command, quoted or not, which gives deny rules more to match and allow rules nothing.
//!
//! The commands are handed on a few at a time, so memory does not grow with their number.

use std::borrow::Cow;

use super::{Dir, Script, Word, forms};

const OPERATORS: [char; 7] = [';', '&', '|', '\n', '(', ')', '`'];
const KEYWORDS: [&str; 10] =
    ["if", "then", "else", "elif", "while", "until", "do", "!", "{", "coproc"];
/// A longer command is judged as several, each with this many of its words.
const MAX_WORDS: usize = 512;

pub(super) fn cut(text: &str, hand_on: &mut dyn FnMut(Script)) {
    let text =
        if text.contains("\\\n") { text.replace("\\\n", "").into() } else { Cow::Borrowed(text) };
    let mut cutter = Cutter { batch: Script::default(), words: 0, dir: Dir::Start, hand_on };
    for piece in text.split(OPERATORS) {
        cutter.add_piece(piece);
    }
    cutter.flush();
}

struct Cutter<'a> {
    batch: Script,
    /// How many the batch holds.
    words: usize,
    dir: Dir,
    hand_on: &'a mut dyn FnMut(Script),
}

impl Cutter<'_> {
    fn add_piece(&mut self, piece: &str) {
        let is_lead = |word: &&str| KEYWORDS.contains(word) || word.contains(['=', '<', '>']);
        let mut rest = piece.split_whitespace().skip_while(is_lead).peekable();
        let (mut words, mut is_first, mut has_shown_program) = (Vec::new(), true, false);
        while rest.peek().is_some() {
            words.extend(rest.by_ref().take(MAX_WORDS).map(Word::new));
            if rest.peek().is_none() {
                return self.add(words);
            }
            let innermost = forms::last_begun(&words);
            let (is_eval, next_start) = (innermost[0].text == "eval", start_of_next(innermost));
            let is_program = !forms::may_wrap(&innermost[0]);
            // A rule may span all the words, as written or from the program on. Each needs them once.
            if std::mem::take(&mut is_first) || (is_program && !has_shown_program) {
                words.push(Word::folded(rest.clone()));
                has_shown_program = is_program;
            }
            self.add(std::mem::replace(&mut words, next_start));
            // Its words have all been taken for a script.
            if is_eval {
                return;
            }
        }
    }

    fn add(&mut self, words: Vec<Word>) {
        self.words += words.len();
        self.batch.add(&mut self.dir, Vec::new(), words);
        if self.words >= MAX_WORDS {
            self.flush();
        }
    }

    fn flush(&mut self) {
        self.words = 0;
        (self.hand_on)(std::mem::take(&mut self.batch));
    }
}

/// What the next words of a long command need before them to be understood: the program's name,
/// and an option that may be waiting for its value.
fn start_of_next(command: &[Word]) -> Vec<Word> {
    const KEPT: usize = 3;
    let (name, arguments) = command.split_at(1);
    let last = &arguments[arguments.len().saturating_sub(KEPT)..];
    let kept = last.iter().skip_while(|word| arguments.len() > KEPT && !word.text.starts_with('-'));
    // Bounded, or a huge word would be copied into every part.
    let is_short = |word: &&Word| word.raw.len() < 256;
    let program = name[0].program();
    let name = Word::exact(&program[..program.floor_char_boundary(256)]);
    [name].into_iter().chain(kept.filter(is_short).cloned()).collect()
}
