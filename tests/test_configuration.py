"""The three ways to give `leat serve` a setting."""

from support.calls import BROKER_RESOURCE, Client


def settings_in_force(leat):
    with leat, Client(leat) as client:
        resource = {"resource_type": BROKER_RESOURCE, "configuration_keys": None}
        [result] = client.call("DescribeConfigs", 4, resources=[resource]).results
    return {config.name: config.value for config in result.configs}


def test_a_flag_beats_a_variable_which_beats_the_file(new_leat, scratch):
    config = scratch / "leat.toml"
    as_notepad_saves_it = "\ufeffnode-id = 5\r\n\r\ndefault_partitions = 5\r\n"
    config.write_text(as_notepad_saves_it + "auto-create-topics = false", newline="")
    variables = ["env", f"LEAT_CONFIG={config}", "LEAT_NODE_ID=6", "LEAT_DEFAULT_PARTITIONS=6"]
    settings = settings_in_force(new_leat({"node-id": 7}, wrapper=variables))
    assert settings["node.id"] == "7"
    assert settings["num.partitions"] == "6"
    assert settings["auto.create.topics.enable"] == "false"


def test_variables_meant_for_others_do_not_stop_the_broker(new_leat):
    kubernetes = ["KUBERNETES_SERVICE_HOST=127.0.0.1", "LEAT_PORT=tcp://127.0.0.1:1"]
    leat = new_leat(wrapper=["env", "LEAT_BROKER=127.0.0.1:1", *kubernetes])
    assert settings_in_force(leat)["node.id"] == "1"
