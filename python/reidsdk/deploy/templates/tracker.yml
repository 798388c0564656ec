%YAML:1.0
{signature}
# An NvDeepSORT tracker, for nvtracker's ll-config-file. The ReID section describes the model, and
# can go into any other tracker's file. The sections before it are a starting point to tune.
# The motion settings are Deep SORT's (Wojke et al., 2017).
BaseConfig:
  minDetectorConfidence: 0.3

TargetManagement:
  maxTargetsPerStream: 150
  minIouDiff4NewTarget: 0.7
  probationAge: 3
  maxShadowTrackingAge: 30
  earlyTerminationAge: 1

TrajectoryManagement:
  useUniqueID: 0

DataAssociator:
  dataAssociatorType: 0
  associationMatcherType: 1
  checkClassMatch: 1
  thresholdMahalanobis: 9.4877
  minMatchingScore4Iou: 0.3
  minMatchingScore4ReidSimilarity: 0.5
  matchingScoreWeight4Iou: 0.5
  matchingScoreWeight4ReidSimilarity: 0.5
  tentativeDetectorConfidence: 0.5
  minMatchingScore4TentativeIou: 0.3

StateEstimator:
  stateEstimatorType: 2
  noiseWeightVar4Loc: 0.05
  noiseWeightVar4Vel: 0.00625
  useAspectRatio: 1

ReID:
  reidType: 1
  batchSize: 100
  workspaceSize: 1000
  reidFeatureSize: {card.dimension}
  reidHistorySize: 100
  inferDims: [3, {card.height}, {card.width}]
  networkMode: {mode}
  inputOrder: 0
  colorFormat: 0
  offsets: [0.0, 0.0, 0.0]
  netScaleFactor: 1.0
  keepAspc: 0
  addFeatureNormalization: 1
  outputReidTensor: 1
  onnxFile: {path}
  modelEngineFile: {engine}
