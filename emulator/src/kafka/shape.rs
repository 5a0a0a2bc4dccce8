//! Walks a request before it is decoded.
//!
//! The decoder reserves room for as many elements as an array declares, so a request of twenty bytes could ask
//! for more memory than there is. After this walk, every element that is declared is known to be there.

use bytes::Buf;

/// An element of a few bytes costs a hundred or so once decoded, and as much again in the answer.
const MAX_ELEMENTS: usize = 50_000;

/// How a request lies on the wire, as far as is needed to find its lengths.
pub enum Field {
    Fixed(usize),
    Text,
    Blob,
    /// Of numbers or of texts.
    Array(&'static Field),
    Structs(&'static [Field]),
    Since(i16, &'static Field),
    Until(i16, &'static Field),
}

pub struct Walk<'a> {
    rest: &'a [u8],
    version: i16,
    /// Whether lengths are varints, and each struct ends in tagged fields.
    flexible: bool,
    elements_left: usize,
}

impl<'a> Walk<'a> {
    /// `request` starts at the header's client id. Returns that id, and the body.
    pub fn check(
        request: &'a [u8],
        fields: &[Field],
        version: i16,
        flexible: bool,
    ) -> Option<(&'a [u8], &'a [u8])> {
        let mut walk = Self { rest: request, version, flexible: false, elements_left: MAX_ELEMENTS };
        let client_id = walk.length(2).and_then(|length| walk.rest.split_off(..length))?;
        walk.flexible = flexible;
        walk.fields(&[])?;
        let body = walk.rest;
        walk.fields(fields).map(|()| (client_id, body))
    }

    fn varint(&mut self) -> Option<usize> {
        let mut value = 0;
        for shift in (0..32).step_by(7) {
            let byte = *self.rest.split_off_first()?;
            value |= u64::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return u32::try_from(value).ok().map(|value| value as usize);
            }
        }
        None
    }

    /// A null has length 0.
    fn length(&mut self, width: usize) -> Option<usize> {
        match (self.flexible, width) {
            (true, _) => Some(self.varint()?.saturating_sub(1)),
            (false, 2) => Some(self.rest.try_get_i16().ok()?.max(0) as usize),
            (false, _) => Some(self.rest.try_get_i32().ok()?.max(0) as usize),
        }
    }

    fn skip(&mut self, length: usize) -> Option<()> {
        self.rest.split_off(..length).map(drop)
    }

    fn repeat(&mut self, count: usize, mut element: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.elements_left = self.elements_left.checked_sub(count)?;
        (0..count).try_for_each(|_| element(self))
    }

    fn fields(&mut self, fields: &[Field]) -> Option<()> {
        fields.iter().try_for_each(|field| self.field(field))?;
        let tagged = if self.flexible { self.varint()? } else { 0 };
        self.repeat(tagged, |walk| {
            walk.varint().and_then(|_tag| walk.varint()).and_then(|size| walk.skip(size))
        })
    }

    fn field(&mut self, field: &Field) -> Option<()> {
        match *field {
            Field::Fixed(width) => self.skip(width),
            Field::Text => self
                .length(2)
                .filter(|length| *length <= i16::MAX as usize)
                .and_then(|length| self.skip(length)),
            Field::Blob => self.length(4).and_then(|length| self.skip(length)),
            Field::Array(element) => {
                self.length(4).and_then(|count| self.repeat(count, |walk| walk.field(element)))
            }
            Field::Structs(fields) => {
                self.length(4).and_then(|count| self.repeat(count, |walk| walk.fields(fields)))
            }
            Field::Since(first, field) if self.version >= first => self.field(field),
            Field::Until(last, field) if self.version <= last => self.field(field),
            Field::Since(..) | Field::Until(..) => Some(()),
        }
    }
}

/// A request of this shape, with two elements in every array.
#[cfg(any(test, feature = "internals"))]
pub fn sample(fields: &[Field], version: i16, flexible: bool) -> Vec<u8> {
    fn write(field: &Field, version: i16, flexible: bool) -> Vec<u8> {
        let two = |width: usize| if flexible { vec![3] } else { [0, 0, 0, 2][4 - width..].to_vec() };
        match *field {
            Field::Fixed(width) => vec![0x7F; width],
            Field::Text => [two(2), b"ab".into()].concat(),
            Field::Blob => [two(4), b"ab".into()].concat(),
            Field::Array(element) => [two(4), write(element, version, flexible).repeat(2)].concat(),
            Field::Structs(fields) => [two(4), sample(fields, version, flexible).repeat(2)].concat(),
            Field::Since(first, field) if version >= first => write(field, version, flexible),
            Field::Until(last, field) if version <= last => write(field, version, flexible),
            Field::Since(..) | Field::Until(..) => Vec::new(),
        }
    }
    fields.iter().flat_map(|field| write(field, version, flexible)).chain(flexible.then_some(0)).collect()
}
