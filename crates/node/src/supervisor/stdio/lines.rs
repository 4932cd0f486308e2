//! Cutting a task's output at the ends of lines, and labelling them.

/// A line is passed on in pieces once it is this long.
const LONGEST_LINE: usize = 256 << 10;

pub struct Lines {
    whole: bool,
    /// Goes before each line. May be empty.
    label: String,
    unfinished: Vec<u8>,
    mid_line: bool,
}

impl Lines {
    pub fn new(whole: bool, label: String) -> Self {
        Self { whole, label, unfinished: Vec::new(), mid_line: false }
    }

    /// What can be passed on now that `data` has come.
    pub fn push(&mut self, data: &[u8]) -> Vec<u8> {
        let cut = match memchr::memrchr(b'\n', data) {
            _ if !self.whole => data.len(),
            Some(newline) => newline + 1,
            None if self.unfinished.len() + data.len() >= LONGEST_LINE => data.len(),
            None => {
                self.unfinished.extend_from_slice(data);
                return Vec::new();
            }
        };
        let mut ready = std::mem::replace(&mut self.unfinished, data[cut..].to_vec());
        ready.extend_from_slice(&data[..cut]);
        self.labelled(ready)
    }

    /// The rest. A labelled line is closed, so that the next label starts one.
    pub fn finish(&mut self) -> Vec<u8> {
        let unfinished = std::mem::take(&mut self.unfinished);
        let mut rest = self.labelled(unfinished);
        if std::mem::take(&mut self.mid_line) {
            rest.push(b'\n');
        }
        rest
    }

    fn labelled(&mut self, text: Vec<u8>) -> Vec<u8> {
        if self.label.is_empty() {
            return text;
        }
        let mut labelled = Vec::with_capacity(text.len() + self.label.len());
        for line in text.split_inclusive(|&byte| byte == b'\n') {
            if !self.mid_line {
                labelled.extend_from_slice(self.label.as_bytes());
            }
            labelled.extend_from_slice(line);
            self.mid_line = !line.ends_with(b"\n");
        }
        labelled
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_held_until_it_is_whole() {
        let mut lines = Lines::new(true, String::new());
        assert_eq!(lines.push(b"one\ntw"), b"one\n");
        assert_eq!(lines.push(b"o"), b"");
        assert_eq!(lines.push(b"\nthree"), b"two\n");
        assert_eq!(lines.finish(), b"three");
    }

    #[test]
    fn an_endless_line_is_passed_on_and_labelled_once() {
        let mut lines = Lines::new(true, "7: ".to_owned());
        let long = vec![b'x'; LONGEST_LINE];
        assert_eq!(lines.push(&long), [b"7: ", &long[..]].concat());
        assert_eq!(lines.push(b"x\nnext\nlast"), b"x\n7: next\n");
        assert_eq!(lines.finish(), b"7: last\n");
    }
}
