//! Following a namespace's journal.

use hubsim_emulator::{Admin, AdminError, JournalEvent};

pub struct JournalReader {
    admin: Admin,
    cursor: Option<String>,
}

impl JournalReader {
    /// From what happens next.
    pub async fn open(admin: &Admin) -> Result<Self, AdminError> {
        Ok(Self {
            cursor: Some(admin.journal(Some("latest")).await?.next),
            admin: admin.keeping_a_connection(),
        })
    }

    /// For an emulator that has restarted, and begun a new journal.
    pub fn rewind(&mut self) {
        (self.admin, self.cursor) = (self.admin.keeping_a_connection(), None);
    }

    /// Hands over all that is new. Returns false if some of it was already gone.
    pub async fn read(&mut self, mut take: impl FnMut(&JournalEvent)) -> Result<bool, AdminError> {
        let mut is_whole = true;
        loop {
            let page = self.admin.journal(self.cursor.as_deref()).await?;
            page.entries.iter().for_each(|entry| take(&entry.event));
            (is_whole, self.cursor) = (is_whole && !page.gap, Some(page.next));
            if !page.more {
                return Ok(is_whole);
            }
        }
    }
}
