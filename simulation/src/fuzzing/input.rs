//! An input turns bytes into choices. Past their end it reads zeros, so any bytes are an input.

/// More edits would seldom leave a store to open.
const MAX_EDITS: usize = 6;

pub(super) struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// Calls `edit` for as long as there are bytes left to choose one.
    pub fn repeat(&mut self, mut edit: impl FnMut(&mut Self)) {
        for _ in 0..MAX_EDITS {
            if !self.0.is_empty() {
                edit(self);
            }
        }
    }

    pub fn byte(&mut self) -> u8 {
        self.take(1).first().copied().unwrap_or(0)
    }

    /// Returns a number below `end`, or zero.
    pub fn below(&mut self, end: usize) -> usize {
        let high = if end > 256 { self.byte() } else { 0 };
        usize::from(u16::from_be_bytes([high, self.byte()])) % end.max(1)
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == odds - 1
    }

    pub fn pick<'b, T>(&mut self, items: &'b [T]) -> Option<&'b T> {
        items.get(self.below(items.len()))
    }

    /// Returns a number in place of `old`, most often one where a limit or an overflow could lie.
    pub fn number(&mut self, old: u64) -> u64 {
        let near = |number: u64, by: usize| number.wrapping_add(by as u64).wrapping_sub(4);
        match self.below(5) {
            0 => self.below(48) as u64,
            1 => near(old, self.below(9)),
            2 => near(1 << self.below(64), self.below(9)),
            3 => near(0, self.below(5)),
            _ => u64::from_le_bytes(std::array::from_fn(|_| self.byte())),
        }
    }

    pub fn bytes(&mut self) -> &'a [u8] {
        let len = self.below(40);
        self.take(len)
    }

    pub fn text(&mut self) -> String {
        // Random bytes would hardly ever spell a name or an id.
        let alphabets: [&[u8]; 3] = [b"0123456789abcdef", b"aZ09+-._", b"aF0+-./ "];
        let (alphabet, bytes) = (alphabets.get(self.below(4)), self.bytes());
        alphabet.map_or(String::from_utf8_lossy(bytes).into(), |letters| {
            let letter = |&byte: &u8| char::from(letters[usize::from(byte) % letters.len()]);
            bytes.iter().map(letter).collect()
        })
    }

    fn take(&mut self, len: usize) -> &'a [u8] {
        let taken;
        (taken, self.0) = self.0.split_at(len.min(self.0.len()));
        taken
    }
}
