//! Extracts selected fields from JSON objects without building a tree.
//!
//! Other fields are skipped without validation, and the scan stops at the last wanted field. On a
//! table with many files, parsing statistics is most of the cost of planning a query.

/// The members wanted from an object, each going to a numbered slot.
#[derive(Debug, Default)]
pub(super) struct Selection {
    members: Vec<Member>,
}

#[derive(Debug)]
struct Member {
    name: String,
    slot: Option<usize>,
    nested: Selection,
}

impl Selection {
    /// Selects the scalar at `path`, and returns its slot: the existing one if the path is already
    /// selected, and otherwise `free`.
    pub fn insert<'a>(&mut self, path: impl IntoIterator<Item = &'a str>, free: usize) -> usize {
        let mut path = path.into_iter().peekable();
        let mut selection = self;
        while let Some(name) = path.next() {
            let members = &mut selection.members;
            let index = members
                .iter()
                .position(|member| member.name == name)
                .unwrap_or_else(|| {
                    members.push(Member {
                        name: name.to_owned(),
                        slot: None,
                        nested: Self::default(),
                    });
                    members.len() - 1
                });
            if path.peek().is_none() {
                return *members[index].slot.get_or_insert(free);
            }
            selection = &mut members[index].nested;
        }
        free
    }

    /// Fills `slots` with the JSON text of the selected scalars. Malformed JSON leaves them empty.
    pub fn scan<'a>(&self, json: &'a str, slots: &mut [Option<&'a str>]) {
        slots.fill(None);
        if (Scanner { json, at: 0 })
            .object(self, slots, true)
            .is_none()
        {
            slots.fill(None);
        }
    }

    fn find(&self, quoted: &str, escaped: bool) -> Option<&Member> {
        if escaped {
            let name: String = serde_json::from_str(quoted).ok()?;
            return self.members.iter().find(|member| member.name == name);
        }
        let name = quoted.as_bytes().get(1..quoted.len() - 1)?;
        self.members
            .iter()
            .find(|member| member.name.as_bytes() == name)
    }
}

struct Scanner<'a> {
    json: &'a str,
    at: usize,
}

impl<'a> Scanner<'a> {
    /// Scans an object and moves past its end. With `is_last`, nothing after the object is wanted,
    /// so the scan stops at the last selected field.
    fn object(
        &mut self,
        selection: &Selection,
        slots: &mut [Option<&'a str>],
        is_last: bool,
    ) -> Option<()> {
        self.expect(b'{')?;
        if self.expect(b'}').is_some() {
            return Some(());
        }
        let mut missing = selection.members.len();
        while missing > 0 {
            let (name, escaped) = self.string()?;
            self.expect(b':')?;
            let member = selection.find(name, escaped);
            missing -= usize::from(member.is_some());
            match (self.peek()?, member) {
                (b'{', Some(member)) => {
                    self.object(&member.nested, slots, is_last && missing == 0)?
                }
                (b'{' | b'[', _) => self.skip_nested(0)?,
                (
                    _,
                    Some(Member {
                        slot: Some(slot), ..
                    }),
                ) => slots[*slot] = Some(self.scalar()?),
                _ => _ = self.scalar()?,
            }
            if is_last && missing == 0 {
                return Some(());
            }
            if self.expect(b',').is_none() {
                return self.expect(b'}');
            }
        }
        self.skip_nested(1)
    }

    fn rest(&self) -> &'a [u8] {
        self.json.as_bytes().get(self.at..).unwrap_or_default()
    }

    fn peek(&mut self) -> Option<u8> {
        loop {
            let byte = *self.json.as_bytes().get(self.at)?;
            if byte > b' ' {
                return Some(byte);
            }
            self.at += 1;
        }
    }

    fn expect(&mut self, byte: u8) -> Option<()> {
        (self.peek()? == byte).then(|| self.at += 1)
    }

    /// A string with its quotes, and whether it has escapes.
    fn string(&mut self) -> Option<(&'a str, bool)> {
        self.expect(b'"')?;
        let start = self.at - 1;
        let mut escaped = false;
        loop {
            let (length, byte) = self
                .rest()
                .iter()
                .enumerate()
                .find(|(_, byte)| matches!(byte, b'"' | b'\\'))?;
            self.at += length + 1;
            if *byte == b'"' {
                return Some((self.json.get(start..self.at)?, escaped));
            }
            escaped = true;
            self.at += 1;
        }
    }

    fn scalar(&mut self) -> Option<&'a str> {
        if self.peek()? == b'"' {
            return Some(self.string()?.0);
        }
        let start = self.at;
        self.at += self
            .rest()
            .iter()
            .position(|byte| matches!(byte, b',' | b'}' | ..=b' '))?;
        self.json.get(start..self.at)
    }

    /// Moves past the bracket that brings the nesting from `depth` to zero.
    fn skip_nested(&mut self, mut depth: usize) -> Option<()> {
        loop {
            match *self.json.as_bytes().get(self.at)? {
                b'"' => {
                    self.string()?;
                    continue;
                }
                b'{' | b'[' => depth += 1,
                b'}' | b']' if depth <= 1 => break,
                b'}' | b']' => depth -= 1,
                _ => {}
            }
            self.at += 1;
        }
        self.at += 1;
        Some(())
    }
}
