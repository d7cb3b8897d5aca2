//! `toolgate pull`, `plan` and `apply`.

use std::fs;

use crate::harness::*;

#[tokio::test]
async fn a_folder_is_pulled_planned_and_applied_and_no_edit_is_lost() {
    let (setup, dir) = (Setup::new(limited(5)).await, tempfile::tempdir().unwrap());
    let Setup { org, proxy, .. } = &setup;
    let run = async |words: &[&str], code: i32| {
        let (status, output) = command(
            &[words, &[dir.path().to_str().unwrap(), "--url", &org.control, "--api-key", &org.key]]
                .concat(),
        )
        .await;
        assert_eq!(status, code, "{output}");
        output
    };
    let version = async || org.get(&format!("/policies/{}", setup.policy)).await["version"].clone();
    for _ in 0..3 {
        proxy.call("ok", json!({})).await;
    }
    org.calls("", 3).await;
    assert_contains(run(&["plan"], 1).await, "toolgate pull");
    run(&["pull"], 0).await;
    assert_contains(run(&["plan"], 0).await, "to save: 0");

    let [pulled, file, added] = ["policy.json", "policy.yaml", "readers.yaml"]
        .map(|name| dir.path().join("upstream").join(name));
    fs::rename(pulled, &file).unwrap();
    fs::write(&file, "# Tighter.\r\ndefault: deny\r\ntools: {ok: {limits: [{counter: calls, window: month, max: 1}]}}\r\n").unwrap();
    fs::write(&added, "default: deny\ntols: {}").unwrap();
    assert_contains(run(&["apply"], 1).await, "did you mean `tools`");
    fs::write(&added, "default: deny\ncategories: {read: {}}").unwrap();
    let plan = run(&["plan"], 0).await;
    for part in
        ["+# Tighter.", "2 would change", "2 of ok from Agent: allow -> deny", "a new policy"]
    {
        assert_contains(&plan, part);
    }
    assert_eq!(version().await, 1);
    assert_contains(run(&["apply"], 0).await, "saved: 2");
    assert_contains(run(&["apply"], 0).await, "saved: 0");
    assert_eq!(proxy.call("ok", json!({})).await.decision()["code"], "limit");

    setup.edit(limited(9)).await;
    for command in ["plan", "apply"] {
        assert_contains(run(&[command], 1).await, "changed or deleted in Toolgate");
    }
    fs::write(&file, "default: deny").unwrap();
    assert_contains(run(&["apply"], 1).await, "saved version 3");
    assert_contains(run(&["pull"], 1).await, "changed both here and in Toolgate");
    assert_eq!(
        (version().await, fs::read_to_string(&file).unwrap()),
        (json!(3), "default: deny".to_owned())
    );
    run(&["apply", "--force"], 0).await;
    assert_eq!(version().await, 4);
}
