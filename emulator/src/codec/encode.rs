//! Writing AMQP values with exactly the types asked for.
//!
//! Lists keep their trailing nulls and descriptors take the one-byte form. General encoders do neither, and
//! the Python SDK crashes without both.

use bytes::BufMut;

use super::value::Value;

#[derive(Clone, Copy)]
pub enum Out<'a> {
    Null,
    Bool(bool),
    Ubyte(u8),
    Ushort(u16),
    Uint(u32),
    Ulong(u64),
    Short(i16),
    Int(i32),
    Long(i64),
    Timestamp(i64),
    String(&'a str),
    Symbol(&'a str),
    /// A client's own value, as it came.
    Echo(Value<'a>),
    List(&'a [Out<'a>]),
    Map(&'a [(Out<'a>, Out<'a>)]),
    Strings(&'a [&'a str]),
    Symbols(&'a [&'a str]),
    Described(u8, &'a Out<'a>),
}

pub const STRING: u8 = 0xA1;
pub const SYMBOL: u8 = 0xA3;
pub const MAP: u8 = 0xD1;

impl Out<'_> {
    pub fn write(&self, out: &mut Vec<u8>) {
        let mut fixed = |code: u8, bytes: &[u8]| {
            out.push(code);
            out.put_slice(bytes);
        };
        match *self {
            Self::Null => fixed(0x40, &[]),
            Self::Bool(value) => fixed(if value { 0x41 } else { 0x42 }, &[]),
            Self::Ubyte(value) => fixed(0x50, &[value]),
            Self::Ushort(value) => fixed(0x60, &value.to_be_bytes()),
            Self::Uint(value) => fixed(0x70, &value.to_be_bytes()),
            Self::Ulong(value) => fixed(0x80, &value.to_be_bytes()),
            Self::Short(value) => fixed(0x61, &value.to_be_bytes()),
            Self::Int(value) => fixed(0x71, &value.to_be_bytes()),
            Self::Long(value) => fixed(0x81, &value.to_be_bytes()),
            Self::Timestamp(value) => fixed(0x83, &value.to_be_bytes()),
            Self::String(text) => variable(out, STRING, text.as_bytes()),
            Self::Symbol(text) => variable(out, SYMBOL, text.as_bytes()),
            Self::Echo(value) => out.put_slice(value.encoded()),
            Self::List(items) => compound(out, 0xD0, |out| items.iter().map(|item| item.write(out)).count()),
            Self::Map(entries) => compound(out, MAP, |out| write_entries(out, entries)),
            Self::Strings(texts) => array(out, STRING, texts),
            Self::Symbols(texts) => array(out, SYMBOL, texts),
            Self::Described(code, value) => {
                out.put_slice(&[0x00, 0x53, code]);
                value.write(out);
            }
        }
    }
}

/// Returns how many values it wrote.
pub fn write_entries(out: &mut Vec<u8>, entries: &[(Out<'_>, Out<'_>)]) -> usize {
    entries.iter().flat_map(|(key, value)| [key, value]).map(|item| item.write(out)).count()
}

/// A binary, string or symbol; `code` is that of its short form.
#[inline]
pub fn variable(out: &mut Vec<u8>, code: u8, bytes: &[u8]) {
    match u8::try_from(bytes.len()) {
        Ok(length) => out.put_slice(&[code, length]),
        Err(_) => {
            out.push(code | 0x10);
            out.put_u32(bytes.len() as u32);
        }
    }
    out.put_slice(bytes);
}

/// A list, map or array in its long form. `items` writes the content and returns the count.
#[inline]
pub fn compound(out: &mut Vec<u8>, code: u8, items: impl FnOnce(&mut Vec<u8>) -> usize) {
    let size_at = out.len() + 1;
    out.put_slice(&[code, 0, 0, 0, 0, 0, 0, 0, 0]);
    let count = items(out) as u64;
    let size = (out.len() - size_at - 4) as u64;
    out[size_at..size_at + 8].copy_from_slice(&(size << 32 | count).to_be_bytes());
}

fn array(out: &mut Vec<u8>, code: u8, texts: &[&str]) {
    compound(out, 0xF0, |out| {
        out.push(code | 0x10);
        for text in texts {
            out.put_u32(text.len() as u32);
            out.put_slice(text.as_bytes());
        }
        texts.len()
    });
}
