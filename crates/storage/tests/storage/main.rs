//! What every store promises. The same checks run on a folder, and on S3, Azure and HDFS in
//! `cargo xtask interop`.

mod hdfs;

use std::io::Read;
use std::time::Duration;

use bytes::Bytes;
use vatn_base::ErrorKind;
use vatn_storage::{BlockingReader, Faults, Location, Storage, StoreSettings};

fn at(text: &str) -> Location {
    Location::parse(text).unwrap()
}

async fn names(storage: &Storage, root: &Location, pattern: &str) -> Vec<String> {
    let files = storage.expand(&format!("{}/{pattern}", root.as_str())).await.unwrap();
    files.iter().map(|file| file.location.relative_to(root).unwrap().to_owned()).collect()
}

async fn contract(storage: Storage, root: Location) {
    // A path is escaped exactly once: these stay three files, under the names given.
    let odd = ["k=a%2Fb/x y+z.csv", "k=a%252Fb/x y+z.csv", "k=é#?/1.csv"];
    for name in odd.iter().chain(&["a.csv", "b.json", "_SUCCESS", ".a.csv.crc"]) {
        storage.write(&root.join(name), Bytes::from(name.to_string())).await.unwrap();
    }
    for name in odd {
        assert_eq!(storage.read(&root.join(name)).await.unwrap(), name.as_bytes());
    }
    assert_eq!(names(&storage, &root, "*").await, ["a.csv", "b.json"]);
    assert_eq!(names(&storage, &root, "*/*.csv").await, [odd[1], odd[0], odd[2]]);
    assert_eq!(names(&storage, &root, "**/*.csv").await.len(), 4);
    assert_eq!(names(&storage, &root, "").await.len(), 5);
    let missing = storage.expand(root.join("a.cvs").as_str()).await.unwrap_err();
    assert_eq!((missing.kind(), missing.hint()), (ErrorKind::NotFound, Some("did you mean a.csv?")));

    let (files, folders) = storage.list_level(&root).await.unwrap();
    let files: Vec<_> = files.iter().map(|file| file.location.file_name()).collect();
    assert_eq!(files, [".a.csv.crc", "_SUCCESS", "a.csv", "b.json"]);
    assert_eq!(folders, ["k=a%252Fb", "k=a%2Fb", "k=é#?"].map(|name| root.join(name)));
    assert_eq!(storage.list_level(&root.join("none")).await.unwrap(), (vec![], vec![]));
    assert_eq!(storage.list(&root.join("a.csv")).await.unwrap(), []);
    assert_eq!(storage.head(&root.join("k=a%2Fb")).await.unwrap_err().kind(), ErrorKind::NotFound);

    let big = root.join("big.bin");
    let content: Vec<u8> = (0..20_000_003_u32).map(|i| (i % 251) as u8).collect();
    let mut upload = storage.upload(big.clone());
    for part in content.chunks(3_000_001) {
        upload.write(Bytes::copy_from_slice(part)).await.unwrap();
    }
    assert_eq!(storage.head(&big).await.unwrap_err().kind(), ErrorKind::NotFound);
    upload.finish().await.unwrap();
    assert_eq!(storage.read_range(&big, 9_000_000..9_000_010).await.unwrap(), content[9_000_000..9_000_010]);
    assert!(storage.read_range(&big, 20_000_000..20_000_010).await.is_err());
    let info = storage.head(&big).await.unwrap();
    let mut reader = BlockingReader::open(&storage, &tokio::runtime::Handle::current(), &info).unwrap();
    let streamed = tokio::task::spawn_blocking(move || {
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).unwrap();
        bytes
    });
    assert!(streamed.await.unwrap() == content);

    let mut abandoned = storage.upload(root.join("abandoned.bin"));
    abandoned.write(Bytes::from(content)).await.unwrap();
    drop(abandoned);
    // In HDFS its hidden file goes in the background.
    for _ in 0..100 {
        if storage.list(&root).await.unwrap().len() == 8 {
            break;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let files: Vec<_> = storage.list(&root).await.unwrap().into_iter().map(|file| file.location).collect();
    assert_eq!(files.len(), 8);
    storage.delete_all(files).await.unwrap();
    storage.delete(&big).await.unwrap();
    assert_eq!(storage.list(&root).await.unwrap(), []);

    one_of_several_creates_a_file(&storage, &root.join("log/0.json")).await;
    storage.write(&root.join("log/empty"), Bytes::new()).await.unwrap();
    assert_eq!(storage.read(&root.join("log/empty")).await.unwrap(), Bytes::new());
    storage.delete(&root.join("log/empty")).await.unwrap();
    storage.remove_empty_folders(&root).await;
    assert_eq!(storage.list_level(&root).await.unwrap(), (vec![], vec![root.join("log")]));
    storage.delete(&root.join("log/0.json")).await.unwrap();
    storage.remove_empty_folders(&root.join("log")).await;
    assert_eq!(storage.list_level(&root).await.unwrap(), (vec![], vec![]));
}

async fn one_of_several_creates_a_file(storage: &Storage, file: &Location) {
    let tries = (0..8_u8).map(|writer| storage.create(file, Bytes::from(vec![writer; 100])));
    let outcomes = futures::future::join_all(tries).await;
    let winners: Vec<_> = (0..8_u8).filter(|writer| outcomes[usize::from(*writer)].is_ok()).collect();
    assert_eq!(winners.len(), 1, "{outcomes:?}");
    for error in outcomes.into_iter().filter_map(Result::err) {
        assert_eq!(error.kind(), ErrorKind::AlreadyExists, "{error}");
    }
    assert_eq!(storage.read(file).await.unwrap(), vec![winners[0]; 100]);
    assert_eq!(storage.list(&file.parent()).await.unwrap().len(), 1);

    let before = storage.version(file).await.unwrap();
    tokio::time::sleep(Duration::from_millis(20)).await;
    storage.write(file, Bytes::from(vec![9; 100])).await.unwrap();
    assert_ne!(storage.version(file).await.unwrap(), before);
    assert_eq!(storage.read(file).await.unwrap(), vec![9_u8; 100]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_folder_keeps_the_contract() {
    let folder = tempfile::tempdir().unwrap();
    contract(Storage::default(), Location::from_path(folder.path()).unwrap()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs an object store: VATN_TEST_STORE and its keys"]
async fn an_object_store_keeps_the_contract() {
    let mut settings = StoreSettings::default();
    for (name, value) in std::env::vars().filter(|(name, _)| StoreSettings::knows(name)) {
        settings.set(&name, &value).unwrap();
    }
    contract(Storage::new(settings, None), at(&std::env::var("VATN_TEST_STORE").unwrap())).await;
}

#[test]
fn spellings_of_one_place_are_equal() {
    for text in ["/tmp/a b", "file:/tmp/a b", "file:///tmp/a b/", "/tmp/./a b", "/tmp//no-such/../a b"] {
        assert_eq!(at(text).as_str(), "file:///tmp/a b");
    }
    assert_eq!(at("s3a://b/t/data/x").relative_to(&at("s3://b/t")), Some("data/x"));
    assert_eq!(at("s3://b/t2/x").relative_to(&at("s3://b/t")), None);
    assert_eq!(at("s3://b/t/../u/x").relative_to(&at("s3://b/t")), None);
}

#[test]
fn a_container_is_known_in_both_its_spellings() {
    let (short, long) = (at("az://lake/a"), at("abfss://lake@account.dfs.core.windows.net/a"));
    assert!(long.join("b").may_be_within(&short) && short.join("b").may_be_within(&long));
    assert!(!at("az://other/a/b").may_be_within(&long));
    assert!(!at("s3://lake/a/b").may_be_within(&short));
}

#[test]
fn other_schemes_are_refused_by_name() {
    let error = Location::parse("viewfs://host/x").unwrap_err();
    assert_eq!(error.message(), "viewfs:// locations are not supported");
    assert!(!Location::parse("s3://key:secret@bucket/x").unwrap_err().to_string().contains("secret"));
}

#[tokio::test]
async fn another_vendors_scheme_is_never_sent_to_amazon() {
    let error = Storage::default().read(&at("oss://bucket/x")).await.unwrap_err();
    assert_eq!(error.message(), "oss://bucket/x needs an endpoint");
}

#[test]
fn settings_never_show_their_values() {
    let mut settings = StoreSettings::default();
    settings.set("AWS_SECRET_ACCESS_KEY", "hunter2").unwrap();
    assert!(!format!("{:?}", Storage::new(settings, None)).contains("hunter2"));
}

#[tokio::test]
async fn an_injected_fault_may_hide_a_success() {
    let folder = tempfile::tempdir().unwrap();
    let root = Location::from_path(folder.path()).unwrap();
    let faults = Faults::new(7);
    let storage = Storage::new(StoreSettings::default(), Some(faults.clone()));
    faults.set_rate(600);
    let mut acknowledged = 0;
    for i in 0..40 {
        acknowledged +=
            usize::from(storage.write_hint(&root.join(&i.to_string()), Bytes::new()).await.is_ok());
    }
    faults.set_rate(0);
    let stored = storage.list(&root).await.unwrap().len();
    assert!(0 < acknowledged && acknowledged < stored && stored < 40, "{acknowledged} {stored}");
}
