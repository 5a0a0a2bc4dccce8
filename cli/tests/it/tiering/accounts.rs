use tokio::process::Command;

use super::*;

/// Its exit status, and all that it printed.
async fn hubsim(site: &Site, admin: &str, words: &str) -> (i32, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hubsim"));
    command.args(words.split(' ')).env("HUBSIM_ADMIN", admin).current_dir(site.0.path()).kill_on_drop(true);
    let output = tokio::time::timeout(PATIENCE, command.output()).await.unwrap().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[tokio::test]
async fn an_account_is_added_and_another_drained_and_removed_while_a_reader_reads() {
    let site = Site::new();
    let emulator = tiered(site.builder().allow_storage_at(site.location("d"))).await;
    let (admin, connection) = (emulator.admin(), emulator.connection_string());
    let run = async |words| hubsim(&site, admin.url(), words).await;
    let (status, said) = run("tier remove a").await;
    assert!(status == 1 && said.contains("still holds 3 chunks"), "{said}");

    assert_eq!(run("tier add d dir:d").await.0, 0);
    assert_eq!(run("tier drain a").await.0, 0);
    while !admin.tier_status().await.unwrap().settled {
        assert_holds(connection, 0..100).await;
    }
    let held = chunks(&settled(admin).await);
    assert!(held[0] == 0 && held[3] > 0 && held.iter().sum::<u64>() == 9, "{held:?}");
    assert!(run("tier list").await.1.contains("drained"));
    assert_eq!(run("tier remove a").await.0, 0);
    site.assert_no_orphan(admin).await;
    assert_holds(connection, 0..100).await;

    let shown = run("hub show eh1").await.1;
    assert!(shown.contains(&format!("account b, {} chunks", held[1])) && shown.contains("local"), "{shown}");
}

#[tokio::test]
async fn bad_accounts_and_limits_are_refused_and_no_key_is_shown() {
    let places = ["https://a.blob.core.windows.net", "http://localhost:99999", "http://localhost:1"];
    let builder = places.into_iter().fold(Emulator::builder(), Builder::allow_storage_at);
    let (site, emulator) = (Site::new(), builder.start().await.unwrap());
    let cases = [
        ("tier add a AccountName=a;AccountKey=SECRET!", 2, "not Base64"),
        ("tier add a Bucket=b", 2, "AccessKeyId is missing"),
        (
            "tier add a Bucket=b;AccessKeyId=i;SecretAccessKey=SECRET;Endpoint=http://localhost:99999",
            2,
            "valid URL",
        ),
        ("tier add ../a scratch", 2, "not a valid storage account name"),
        ("tier add AccountName=a;AccountKey=SECRET scratch", 2, "name comes first"),
        ("tier set --chunk-size 1", 2, "from 1KiB to 1GiB"),
        ("tier drain a", 1, "no storage account 'a'"),
        ("tier list", 0, "Tiering is off"),
        (
            "tier add a Bucket=b;AccessKeyId=i;SecretAccessKey=SECRET;Endpoint=http://localhost:1",
            0,
            "localhost:1/b",
        ),
        ("tier add A scratch", 1, "already exists"),
        ("tier list --json", 0, "localhost:1/b"),
        ("--ports auto --tier AccountName=a;AccountKey=SECRET", 2, "location cannot be used"),
    ];
    for (words, expected, cause) in cases {
        let (status, said) = hubsim(&site, emulator.admin().url(), words).await;
        assert!(
            status == expected && said.contains(cause) && !said.contains("SECRET"),
            "{words}: {status} {said}"
        );
    }
}

#[tokio::test]
async fn no_log_or_report_shows_the_key_of_an_account_that_refuses_it() {
    let site = Site::new();
    let storage = Emulator::builder().auth(hubsim_emulator::Auth::Strict).start().await.unwrap();
    let url = format!("http://{}/devstoreaccount1", storage.endpoints().blob.as_ref().unwrap());
    let accounts = [
        format!("key=AccountName=a;AccountKey=SECRET00;BlobEndpoint={url}"),
        format!("sas=SharedAccessSignature=sv=2020-12-06&sig=SECRET;BlobEndpoint={url}"),
        format!("s3=Bucket=bucket;AccessKeyId=i;SecretAccessKey=SECRET;SessionToken=SECRET;Endpoint={url}"),
    ];
    let log = std::fs::File::create(site.path("log")).unwrap();
    let flags = "--ports auto --ready-file ready --data data --hub eh1:1 --tier-chunk-size 2KiB --log trace";
    let mut command = Command::new(env!("CARGO_BIN_EXE_hubsim"));
    command.args(flags.split(' ')).env("HUBSIM_TIER", accounts.join("|")).current_dir(site.0.path());
    let _running = command.stdout(log.try_clone().unwrap()).stderr(log).kill_on_drop(true).spawn().unwrap();
    let (read, began) = (|name| std::fs::read_to_string(site.path(name)), Instant::now());
    while read("ready").is_err() {
        assert!(began.elapsed() < PATIENCE, "{:?}", read("log"));
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let endpoints: hubsim_emulator::Endpoints = serde_json::from_str(&read("ready").unwrap()).unwrap();
    let admin = Admin::new(&endpoints.http).unwrap();
    send(&endpoints.connection_string, 0..50).await;
    until(&admin, |status| status.accounts.iter().all(|account| account.problem.is_some())).await;

    let mut shown = read("ready").unwrap();
    for words in ["tier list", "tier list --json", "tier chunks eh1", "hub show eh1 --json", "journal"] {
        shown += &hubsim(&site, admin.url(), words).await.1;
    }
    for text in [shown, read("log").unwrap()] {
        assert!(text.contains("AuthenticationFailed") && !text.contains("SECRET"), "{text}");
    }
}

#[cfg(unix)]
#[tokio::test]
async fn stored_keys_are_closed_to_other_users() {
    use std::os::unix::fs::PermissionsExt;

    let site = Site::new();
    let mode = |path: &Path| std::fs::metadata(path).unwrap().permissions().mode() & 0o777;
    std::fs::create_dir(site.path("volume")).unwrap();
    std::fs::set_permissions(site.path("volume"), PermissionsExt::from_mode(0o755)).unwrap();
    for (name, expected) in [("new", 0o700), ("volume", 0o755)] {
        let _running = site.builder().data(site.path(name)).start().await.unwrap();
        assert_eq!([mode(&site.path(name)), mode(&site.path(name).join("catalogue"))], [expected, 0o700]);
    }
}

#[tokio::test]
async fn config_json_names_accounts_and_limits_and_its_mistakes_have_lines() {
    let site = Site::new();
    let read = |tiering: &str| {
        let user =
            r#""UserConfig": {"NamespaceConfig": {"Entities": [{"Name": "eh1", "PartitionCount": 1}]}}"#;
        std::fs::write(
            site.path("Config.json"),
            format!("{{{user},\n\"Hubsim\": {{\"Tiering\": {tiering}}}}}"),
        )
        .unwrap();
        Emulator::builder().config_file(site.path("Config.json"))
    };
    let good = r#"{"Accounts": {"a": "dir:a", "b": "dir:b"}, "ChunkSize": "2KiB", "LocalSize": 0}"#;
    let emulator = tiered(read(good).unwrap()).await;
    site.assert_no_orphan(emulator.admin()).await;
    for (bad, cause) in [
        (r#"{"LocalSize": "much"}"#, "Tiering.LocalSize: expected a size"),
        (r#"{"ChunkSize": 5}"#, "from 1KiB"),
        (r#"{"Accounts": {"a": "AccountName=a"}}"#, "Accounts.a: the account's location"),
        (r#"{"Accounts": {"a": "scratch", "A": "scratch"}}"#, "the same name"),
    ] {
        let error = read(bad).unwrap_err().to_string();
        assert!(error.contains("line 2") && error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_start_that_fails_late_lets_go_of_the_data_directory() {
    let site = Site::new();
    let (builder, key) = (site.builder().data(site.path("data")), site.path("data/tls/ca-key.pem"));
    drop(builder.clone().start().await.unwrap());
    std::fs::write(&key, "damaged").unwrap();
    let error = builder.clone().start().await.err().unwrap().to_string();
    assert!(error.contains("the CA's key is damaged"), "{error}");
    std::fs::remove_file(key).unwrap();
    builder.start().await.unwrap();
}
