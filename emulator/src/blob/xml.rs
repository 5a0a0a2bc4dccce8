//! Writing XML. Element names are ours or have been checked; all else is escaped.

use std::fmt::Display;

pub struct Xml(String);

impl Xml {
    pub fn document(root: &str, attributes: &[(&str, &str)], children: impl FnOnce(&mut Self)) -> String {
        let mut xml = Self(format!(r#"<?xml version="1.0" encoding="utf-8"?><{root}"#));
        for (name, value) in attributes {
            xml.0.extend([" ", name, "=\""]);
            xml.escape(value);
            xml.0.push('"');
        }
        xml.0.push('>');
        children(&mut xml);
        xml.0.extend(["</", root, ">"]);
        xml.0
    }

    /// An empty one closes itself. WindowsAzure.Storage takes `<NextMarker></NextMarker>` for another page.
    pub fn element(&mut self, name: &str, children: impl FnOnce(&mut Self)) {
        self.0.extend(["<", name, ">"]);
        let opened = self.0.len();
        children(self);
        if self.0.len() == opened {
            self.0.replace_range(opened - 1.., " />");
        } else {
            self.0.extend(["</", name, ">"]);
        }
    }

    pub fn text(&mut self, name: &str, text: impl Display) {
        self.element(name, |xml| xml.escape(&text.to_string()));
    }

    fn escape(&mut self, text: &str) {
        for c in text.chars() {
            match c {
                '<' => self.0.push_str("&lt;"),
                '>' => self.0.push_str("&gt;"),
                '&' => self.0.push_str("&amp;"),
                '"' => self.0.push_str("&quot;"),
                '\n' | '\t' => self.0.push(c),
                '\0'..='\x1f' | '\u{fffe}' | '\u{ffff}' => self.0.push(char::REPLACEMENT_CHARACTER),
                c => self.0.push(c),
            }
        }
    }
}
