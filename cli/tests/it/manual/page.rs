//! What a Markdown page holds that can be checked.

use std::path::Path;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

/// Something, and the line that it starts on.
pub type Placed = (usize, String);

#[derive(Default)]
pub struct Page {
    pub blocks: Vec<Block>,
    /// Code in running text.
    pub spans: Vec<Placed>,
    /// The spans in the first column of a table.
    pub terms: Vec<Placed>,
    pub links: Vec<Placed>,
    pub headings: Vec<String>,
}

pub struct Block {
    pub line: usize,
    pub language: String,
    /// What its `<!-- test: … -->` says.
    pub mark: String,
    pub text: String,
}

impl Page {
    pub fn read(path: &Path) -> Self {
        let source = std::fs::read_to_string(path).unwrap();
        let (mut page, mut mark, mut text, mut column) = (Self::default(), String::new(), String::new(), 0);
        for (event, place) in Parser::new_ext(&source, Options::ENABLE_TABLES).into_offset_iter() {
            let line = || source[..place.start].matches('\n').count() + 1;
            match event {
                Event::Html(html) => {
                    let said =
                        html.trim().strip_prefix("<!-- test:").and_then(|rest| rest.strip_suffix("-->"));
                    mark = said.unwrap_or_default().trim().into();
                }
                Event::Start(Tag::CodeBlock(kind)) => {
                    let language =
                        if let CodeBlockKind::Fenced(name) = kind { name.to_string() } else { "".into() };
                    page.blocks.push(Block {
                        line: line(),
                        language,
                        mark: std::mem::take(&mut mark),
                        text: "".into(),
                    });
                    text.clear();
                }
                Event::End(TagEnd::CodeBlock) => page.blocks.last_mut().unwrap().text = text.clone(),
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::End(TagEnd::Heading(_)) => page.headings.push(text.clone()),
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push((line(), dest_url.to_string()));
                }
                Event::Start(Tag::TableCell) => column += 1,
                Event::End(TagEnd::TableRow | TagEnd::TableHead) => column = 0,
                Event::Text(more) => text += &more,
                Event::Code(code) => {
                    text += &code;
                    page.spans.push((line(), code.to_string()));
                    page.terms.extend((column == 1).then(|| (line(), code.to_string())));
                }
                _ => {}
            }
        }
        page
    }
}
