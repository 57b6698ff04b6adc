//! Takes one line apart, whatever its spacing.

/// What remains of a line.
#[derive(Clone, Copy)]
pub struct Cursor<'a>(pub &'a str);

impl<'a> Cursor<'a> {
    pub fn rest(self) -> &'a str {
        // This is asked many times for each line, and there is seldom anything to skip.
        if self.0.as_bytes().first().is_some_and(u8::is_ascii_graphic) { self.0 } else { self.0.trim_start() }
    }

    /// Skips `prefix` if it comes next.
    pub fn skip(&mut self, prefix: char) -> bool {
        self.rest().strip_prefix(prefix).map(|rest| self.0 = rest).is_some()
    }

    /// The next run of characters that `belongs` accepts.
    pub fn run(&mut self, belongs: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest();
        let (run, rest) = rest.split_at(rest.find(|c| !belongs(c)).unwrap_or(rest.len()));
        self.0 = rest;
        run
    }

    pub fn word(&mut self) -> &'a str {
        self.run(|c| !c.is_whitespace())
    }

    /// The text between `open` and `close`, if `open` comes next and is closed.
    pub fn between(&mut self, open: char, close: char) -> Option<&'a str> {
        let (inside, rest) = self.rest().strip_prefix(open)?.split_once([close])?;
        self.0 = rest;
        Some(inside)
    }

    pub fn quoted(&mut self) -> Option<&'a str> {
        self.between('"', '"')
    }
}

/// Splits a comment into what precedes its description, the description, and what follows it.
/// `ibnetdiscover` escapes nothing, so the description runs from the first quote to the last.
pub fn split_description(comment: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = comment.split_once('"')?;
    let (description, after) = rest.rsplit_once('"').unwrap_or((rest, ""));
    Some((before, description, after))
}
