//! A copy of a data directory names the same remote objects as the original.

use super::*;

fn copy_tree(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for path in files_in(from) {
        let target = to.join(path.file_name().unwrap());
        if path.is_dir() {
            copy_tree(&path, &target)
        } else {
            std::fs::copy(&path, target).map(drop).unwrap()
        }
    }
}

#[tokio::test]
async fn a_copy_reads_the_originals_objects_and_deletes_only_its_own_until_it_claims_them() {
    let site = Site::new();
    let at = |name| site.builder().data(site.path(name));
    drop(tiered(at("original")).await);
    let objects = site.objects();
    for name in ["purged", "deleted", "claimed"] {
        copy_tree(&site.path("original"), &site.path(name));
    }

    for name in ["purged", "deleted"] {
        let copy = at(name).start().await.unwrap();
        assert!(copy.warnings()[0].contains("hubsim data claim"), "{:?}", copy.warnings());
        send(copy.connection_string(), 100..120).await;
        settled(copy.admin()).await;
        assert_holds(copy.connection_string(), 0..120).await;
        assert_eq!(site.objects().len(), objects.len() + 2);
        match name {
            "purged" => drop(copy.admin().purge_hub(HUB).await.unwrap()),
            _ => copy.admin().delete_hub(HUB).await.unwrap(),
        }
        settled(copy.admin()).await;
        assert_eq!(site.objects(), objects);
    }
    let original = at("original").start().await.unwrap();
    assert_eq!(original.warnings(), [""; 0]);
    assert_holds(original.connection_string(), 0..100).await;

    hubsim_emulator::claim_data(site.path("claimed")).unwrap();
    let heir = at("claimed").start().await.unwrap();
    heir.admin().purge_hub(HUB).await.unwrap();
    settled(heir.admin()).await;
    assert_eq!(site.objects().len(), 0);
}

#[tokio::test]
async fn an_accounts_key_is_in_no_file_but_the_secrets() {
    let site = Site::new();
    let location = "AccountName=a;AccountKey=czNjcmV0dmFsdWU=;BlobEndpoint=http://127.0.0.1:9/a";
    drop(Emulator::builder().data(site.path("data")).storage_account("far", location).start().await.unwrap());
    let files =
        files_in(&site.path("data")).into_iter().flat_map(|path| [files_in(&path), vec![path]].concat());
    let has_key = |path: &PathBuf| {
        String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).contains("czNjcmV0")
    };
    assert_eq!(Vec::from_iter(files.filter(has_key)), [site.path("data/secrets/keys.json")]);

    std::fs::remove_dir_all(site.path("data/secrets")).unwrap();
    let keyless = Emulator::builder().data(site.path("data")).start().await.unwrap();
    assert!(keyless.warnings()[0].contains("give it with --tier"), "{:?}", keyless.warnings());
}
