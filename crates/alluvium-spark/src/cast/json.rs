//! Values as JSON text, spelt as Spark spells them.

use std::fmt::{self, Write};

use super::format::write_float;

/// What follows a backslash, and what the two stand for.
pub(crate) const ESCAPES: [(u8, u8); 8] = [
    (b'"', b'"'),
    (b'\\', b'\\'),
    (b'/', b'/'),
    (b'b', 8),
    (b'f', 12),
    (b'n', b'\n'),
    (b'r', b'\r'),
    (b't', b'\t'),
];

/// Displays a string as JSON.
pub(crate) struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        let mut rest = self.0;
        while let Some(special) = rest
            .bytes()
            .position(|b| b < b' ' || b == b'"' || b == b'\\')
        {
            f.write_str(&rest[..special])?;
            let byte = rest.as_bytes()[special];
            match ESCAPES.iter().find(|(_, plain)| *plain == byte) {
                Some((letter, _)) => write!(f, "\\{}", char::from(*letter))?,
                None => write!(f, "\\u{byte:04X}")?,
            }
            rest = &rest[special + 1..];
        }
        write!(f, "{rest}\"")
    }
}

/// Items between brackets, with commas between them.
#[recursive::recursive]
pub(crate) fn write_all<W: Write, T>(
    out: &mut W,
    [open, close]: [char; 2],
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut W, T) -> fmt::Result,
) -> fmt::Result {
    out.write_char(open)?;
    for (index, item) in items.into_iter().enumerate() {
        out.write_str(if index > 0 { "," } else { "" })?;
        write(out, item)?;
    }
    out.write_char(close)
}

/// JSON has no NaN or infinities, so they are written as strings.
pub(crate) fn write_real<F>(out: &mut impl Write, value: F) -> fmt::Result
where
    F: Into<f64> + fmt::Display + fmt::LowerExp + Copy,
{
    let quote = if value.into().is_finite() { "" } else { "\"" };
    out.write_str(quote)?;
    write_float(out, value)?;
    out.write_str(quote)
}
