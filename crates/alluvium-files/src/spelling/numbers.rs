//! Numbers as people write them.

use std::borrow::Cow;

/// Some locales write this for the hyphen.
const MINUS_SIGN: char = '\u{2212}';

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Notation {
    /// `1234.5`
    Plain,
    /// `1,234.5`
    Grouped,
    /// `1234,5`, `1.234,5` or `1 234,5`
    Comma,
    /// Nothing has told `Plain` from `Comma`, so `1.234` is not read.
    Undecided,
}

impl Notation {
    /// `text` in plain notation, unless its marks stand where they cannot.
    #[inline]
    pub fn to_plain(self, text: &str) -> Option<Cow<'_, str>> {
        if self == Self::Plain {
            Some(text.into())
        } else {
            self.without_marks(text)
        }
    }

    fn without_marks(self, text: &str) -> Option<Cow<'_, str>> {
        let (point, groups): (_, &[char]) = match self {
            Self::Undecided => {
                let is_doubtful = text.contains('.') && Self::Comma.without_marks(text).is_some();
                return (!is_doubtful).then(|| text.into());
            }
            _ if text
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') =>
            {
                return Some(text.into());
            }
            Self::Comma => (',', &['.', ' ', '\u{a0}', '\u{202f}', '\'']),
            _ => ('.', &[',', ' ', '\u{a0}', '\u{202f}', '\'']),
        };
        let (sign, text) = match text.strip_prefix(['-', MINUS_SIGN]) {
            Some(unsigned) => ("-", unsigned),
            None => ("", text),
        };
        let (whole, fraction) = text
            .split_once(point)
            .map_or((text, None), |(whole, fraction)| (whole, Some(fraction)));
        let mut parts = whole.split(groups);
        let first = parts
            .next()
            .filter(|first| first.len() <= 3 && !first.is_empty() && !first.starts_with('0'));
        if !parts.all(|part| first.is_some() && part.len() == 3)
            || fraction.is_some_and(|digits| digits.contains(['.', ',']))
        {
            return None;
        }
        let mut plain = String::with_capacity(text.len() + 1);
        plain.extend([sign].into_iter().chain(whole.split(groups)));
        plain.extend(fraction.into_iter().flat_map(|digits| [".", digits]));
        Some(plain.into())
    }
}

/// The most digits among some numbers.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Digits {
    pub whole: usize,
    pub fraction: usize,
    pub significant: usize,
    /// Whether one has an exponent, or is not finite.
    pub needs_double: bool,
    pub exceeds_int: bool,
    pub exceeds_bigint: bool,
}

impl Digits {
    /// `None` for what a number would not give back: `007`, `+49`, or a code such as `12E3`.
    #[inline]
    pub fn of(plain: &str) -> Option<Self> {
        let bytes = plain.strip_prefix('-').unwrap_or(plain).as_bytes();
        let count = |bytes: &[u8]| {
            bytes
                .iter()
                .take_while(|byte| byte.is_ascii_digit())
                .count()
        };
        let whole = count(bytes);
        let fraction = if bytes.get(whole) == Some(&b'.') {
            count(&bytes[whole + 1..])
        } else {
            0
        };
        let (mantissa, rest) = bytes.split_at(whole + fraction + usize::from(fraction > 0));
        let needs_double = match rest {
            _ if whole > 1 && bytes[0] == b'0' => return None,
            b"NaN" | b"Infinity" | b"Inf" | b"inf" if mantissa.is_empty() => true,
            _ if mantissa.is_empty() => return None,
            [] => false,
            [b'e' | b'E', sign, ..] if fraction > 0 || b"+-".contains(sign) => plain
                .parse::<f64>()
                .ok()
                .filter(|value| value.is_finite())
                .map(|_| true)?,
            _ => return None,
        };
        let significant = match whole + fraction {
            few @ ..=15 => few,
            _ => {
                let digits = plain[..plain.len() - rest.len()].trim_matches(['-', '0', '.']);
                digits.len() - usize::from(digits.contains('.'))
            }
        };
        Some(Self {
            whole,
            fraction,
            significant,
            needs_double,
            exceeds_int: whole > 9 && plain.parse::<i32>().is_err(),
            exceeds_bigint: whole > 18 && plain.parse::<i64>().is_err(),
        })
    }

    pub fn max(self, other: Self) -> Self {
        Self {
            whole: self.whole.max(other.whole),
            fraction: self.fraction.max(other.fraction),
            significant: self.significant.max(other.significant),
            needs_double: self.needs_double || other.needs_double,
            exceeds_int: self.exceeds_int || other.exceeds_int,
            exceeds_bigint: self.exceeds_bigint || other.exceeds_bigint,
        }
    }
}
