//! Escapes the user's text.

use std::fmt::{self, Write as _};

/// Displays the user's text with everything escaped that a terminal or a log parser would act on.
pub struct Plain<'a>(pub &'a str);

impl fmt::Display for Plain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_active = |c: char| {
            c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        };
        self.0.chars().try_for_each(|c| {
            if is_active(c) { write!(f, "{}", c.escape_default()) } else { f.write_char(c) }
        })
    }
}
