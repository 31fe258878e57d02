from hitherto.commands._files import DaskCluster, Files, Output, SpecName, StreamFiles, streams_of


def replay(
    files: Files, spec: SpecName, output: Output, stream: StreamFiles = None, cluster: DaskCluster = None
) -> None:
    """Write the training set: each transaction, in order, with its fields, features and label."""
    from hitherto.training.export import export_features
    from stream_app.spec import load_spec

    export_features(files, load_spec(spec), output, streams_of(stream), cluster)
