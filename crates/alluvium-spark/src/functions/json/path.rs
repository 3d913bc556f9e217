//! Paths such as `$.a['b c'][0][*]`.

#[derive(PartialEq)]
pub(super) enum Step {
    Field(String),
    Index(usize),
    /// `[*]`.
    Each,
}

pub(super) fn parse(path: &str) -> Option<Vec<Step>> {
    let (mut rest, mut steps) = (path.strip_prefix('$')?, Vec::new());
    while !rest.is_empty() {
        let (step, after) = step(rest)?;
        steps.push(step);
        rest = after;
    }
    Some(steps)
}

fn step(text: &str) -> Option<(Step, &str)> {
    if let Some(text) = text.strip_prefix('.') {
        let (name, rest) = text.split_at(text.find(['.', '[']).unwrap_or(text.len()));
        return (!name.is_empty()).then(|| (Step::Field(name.into()), rest));
    }
    for (open, close) in [("['", "']"), ("[\"", "\"]")] {
        if let Some(text) = text.strip_prefix(open) {
            let (name, rest) = text.split_once(close)?;
            return Some((Step::Field(name.into()), rest));
        }
    }
    match text.strip_prefix('[')?.split_once(']')? {
        ("*", rest) => Some((Step::Each, rest)),
        (index, rest) => Some((Step::Index(index.parse().ok()?), rest)),
    }
}
