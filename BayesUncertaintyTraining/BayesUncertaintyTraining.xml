<?xml version="1.0" encoding="UTF-8"?>
<executable>
  <category>Segmentation</category>
  <title>Bayes Uncertainty Training</title>
  <description>Train a model on your own contours, or score models on them. A trained model appears in the list of the
    Bayes Uncertainty QA module. Cancel loses at most the steps since the last checkpoint: apply again with Resume.
    Research software, not a medical device.</description>
  <license>Apache-2.0</license>
  <contributor>BayesUncertaintyQA contributors</contributor>
  <acknowledgements>The method follows Mody et al. 2024 and Poduval et al. 2020.</acknowledgements>
  <parameters>
    <label>Task</label>
    <description>What to do, and with which data.</description>
    <string-enumeration>
      <name>task</name>
      <longflag>task</longflag>
      <label>Task</label>
      <description>Train a model, or evaluate models on the data set's test cases.</description>
      <default>train</default>
      <element>train</element>
      <element>evaluate</element>
    </string-enumeration>
    <directory>
      <name>dataset</name>
      <longflag>dataset</longflag>
      <label>Data set</label>
      <description>A directory of scans with contours, or a cohort that you have reviewed.</description>
    </directory>
    <directory>
      <name>output</name>
      <longflag>output</longflag>
      <label>Output directory</label>
      <description>For the model, or for the evaluation's report and tables. Give each its own directory.</description>
    </directory>
    <string-enumeration>
      <name>installed</name>
      <longflag>installed</longflag>
      <label>Installed model</label>
      <description>The model to fine-tune or to evaluate. For one of your own, enter its directory below.</description>
      <default>none</default>
      <element>none</element>
      <element>head-neck-ct</element>
      <element>prostate-mr</element>
    </string-enumeration>
  </parameters>
  <parameters>
    <label>Train</label>
    <description>Used when the task is to train.</description>
    <string>
      <name>parent</name>
      <longflag>parent</longflag>
      <label>Fine-tune from</label>
      <description>A shipped model's name, such as prostate-mr, or a model's directory. It overrides the installed model. With neither, training starts from scratch.</description>
    </string>
    <integer>
      <name>steps</name>
      <longflag>steps</longflag>
      <label>Steps (0: default)</label>
      <description>For each network. 0 takes the default.</description>
      <default>0</default>
    </integer>
    <double>
      <name>minutes</name>
      <longflag>minutes</longflag>
      <label>Or minutes</label>
      <description>Train for this long instead of a number of steps. 0 goes by steps.</description>
      <default>0</default>
    </double>
    <boolean>
      <name>resume</name>
      <longflag>resume</longflag>
      <label>Resume</label>
      <description>Go on from the last checkpoint in the output directory, if there is one.</description>
      <default>false</default>
    </boolean>
  </parameters>
  <parameters>
    <label>Evaluate</label>
    <description>Used when the task is to evaluate.</description>
    <string>
      <name>models</name>
      <longflag>models</longflag>
      <label>Models</label>
      <description>Names or directories, with commas between them. Each further one is tested against the first.</description>
    </string>
  </parameters>
  <parameters advanced="true">
    <label>Advanced</label>
    <description>Rarely needed.</description>
    <string-enumeration>
      <name>method</name>
      <longflag>method</longflag>
      <label>Method</label>
      <description>auto takes the method of the model that is fine-tuned, or else bayes-avu.</description>
      <default>auto</default>
      <element>auto</element>
      <element>det</element>
      <element>det-avu</element>
      <element>ensemble</element>
      <element>focal</element>
      <element>ls</element>
      <element>svls</element>
      <element>mbls</element>
      <element>ecp</element>
      <element>tta</element>
      <element>dropout</element>
      <element>functional-vi</element>
      <element>bayes</element>
      <element>bayes-avu</element>
      <element>bayes-head</element>
      <element>bayes-head-avu</element>
    </string-enumeration>
    <boolean>
      <name>overwrite</name>
      <longflag>overwrite</longflag>
      <label>Overwrite</label>
      <description>Replace the model or the evaluation that is in the output directory.</description>
      <default>false</default>
    </boolean>
    <integer>
      <name>seed</name>
      <longflag>seed</longflag>
      <label>Seed</label>
      <description>One seed gives one result.</description>
      <default>0</default>
    </integer>
    <string-enumeration>
      <name>device</name>
      <longflag>device</longflag>
      <label>Device</label>
      <description>auto takes a GPU if there is one.</description>
      <default>auto</default>
      <element>auto</element>
      <element>cpu</element>
      <element>cuda</element>
    </string-enumeration>
  </parameters>
  <parameters>
    <label>Results</label>
    <description>The scores are means over the cases, for the first model.</description>
    <string>
      <name>model</name>
      <channel>output</channel>
      <label>Trained model</label>
      <description>The directory of the model.</description>
    </string>
    <string>
      <name>report</name>
      <channel>output</channel>
      <label>Report</label>
      <description>Open this file in a browser.</description>
    </string>
    <string>
      <name>dice</name>
      <channel>output</channel>
      <label>Dice</label>
      <description>Overlap with the true contours.</description>
    </string>
    <string>
      <name>rocAuc</name>
      <channel>output</channel>
      <label>ROC-AUC</label>
      <description>How well entropy finds failures in the band around both contours.</description>
    </string>
    <string>
      <name>prcAuc</name>
      <channel>output</channel>
      <label>PRC-AUC</label>
      <description>Average precision of entropy in that band.</description>
    </string>
    <string>
      <name>chance</name>
      <channel>output</channel>
      <label>PRC-AUC by chance</label>
      <description>The share of failures in that band.</description>
    </string>
    <string>
      <name>ece</name>
      <channel>output</channel>
      <label>ECE</label>
      <description>Expected calibration error.</description>
    </string>
  </parameters>
</executable>
