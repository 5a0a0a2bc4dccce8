use std::process::Stdio;

use hubsim_emulator::Endpoints;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::*;

struct Process {
    child: Child,
    admin: Admin,
    connection: String,
}

impl Process {
    async fn start(site: &Site) -> Self {
        let flags = "--json --ports auto --data data --hub eh1:1 --tier-chunk-size 2KiB --tier-local-size 0";
        let mut command = Command::new(env!("CARGO_BIN_EXE_hubsim"));
        command
            .args(flags.split(' '))
            .env("HUBSIM_TIER", "a=dir:a|b=dir:b|c=dir:c")
            .current_dir(site.0.path());
        let mut child =
            command.stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
        let endpoints: Endpoints = serde_json::from_str(&line).unwrap();
        Self { child, admin: Admin::new(&endpoints.http).unwrap(), connection: endpoints.connection_string }
    }

    async fn kill(&mut self) {
        self.child.kill().await.unwrap();
    }

    async fn assert_recovered(&self, site: &Site, events: Range<u64>) {
        assert_eq!(settled(&self.admin).await.waiting_chunks, 0);
        site.assert_no_orphan(&self.admin).await;
        assert_eq!(self.admin.hub(HUB).await.unwrap().events(), events.end - events.start);
        assert_holds(&self.connection, events).await;
    }
}

#[tokio::test]
async fn a_copy_that_was_written_or_half_written_and_not_recorded_is_undone() {
    for half_written in [false, true] {
        let site = Site::new();
        let mut process = Process::start(&site).await;
        change_all(&process.admin, AccountChange::default().delay(10 * PATIENCE)).await;
        send(&process.connection, 0..30).await;
        let whole = || site.objects().into_iter().find(|path| path.extension().unwrap() == "chunk");
        until(&process.admin, |_| whole().is_some()).await;
        process.kill().await;
        if half_written {
            std::fs::rename(whole().unwrap(), whole().unwrap().with_extension("chunk#1")).unwrap();
        }
        Process::start(&site).await.assert_recovered(&site, 0..30).await;
    }
}

#[tokio::test]
async fn a_delete_is_finished_whether_or_not_it_had_reached_the_account() {
    for fault in [AccountChange::default().down(true), AccountChange::default().delay(10 * PATIENCE)] {
        let site = Site::new();
        let mut process = Process::start(&site).await;
        send(&process.connection, 0..100).await;
        settled(&process.admin).await;
        change_all(&process.admin, fault).await;
        process.admin.purge_hub(HUB).await.unwrap();
        until(&process.admin, |status| total(status, |asked| asked.deletes) > 0).await;
        process.kill().await;
        assert!(!site.objects().is_empty());
        Process::start(&site).await.assert_recovered(&site, 0..0).await;
    }
}

#[tokio::test]
async fn kills_among_copies_evictions_and_moves_lose_nothing_and_leave_no_orphan() {
    let site = Site::new();
    for round in 0..12 {
        let mut process = Process::start(&site).await;
        for (turn, account) in (0..).zip(ACCOUNTS) {
            let change = AccountChange::default().draining(round % 4 == turn);
            process.admin.change_account(account, change).await.unwrap();
        }
        send(&process.connection, round * 50..round * 50 + 50).await;
        until(&process.admin, |status| status.settled || total(status, |asked| asked.copies) > round).await;
        process.kill().await;
    }
    Process::start(&site).await.assert_recovered(&site, 0..600).await;
}
