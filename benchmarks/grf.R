# Fit and predict with grf on the files that causal.py writes. The output file holds, as doubles, the CPU
# seconds of the fit, the average effect and its standard error, and the test rows' effects and standard errors.
args <- commandArgs(trailingOnly = TRUE)
directory <- args[1]
n_columns <- as.integer(args[2])
read_doubles <- function(name) {
  path <- file.path(directory, name)
  readBin(path, "double", file.size(path) / 8)
}
read_matrix <- function(name) matrix(read_doubles(name), ncol = n_columns, byrow = TRUE)
suppressMessages(library(grf))
x <- read_matrix("X")
y <- read_doubles("y")
treatment <- read_doubles("treatment")
times <- system.time(
  model <- causal_forest(x, y, treatment, num.trees = as.integer(args[3]), num.threads = 1, seed = 1)
)
prediction <- predict(model, read_matrix("X_test"), estimate.variance = TRUE, num.threads = 1)
average <- suppressWarnings(average_treatment_effect(model))
result <- c(times[1] + times[2], average, prediction$predictions, sqrt(prediction$variance.estimates))
writeBin(unname(result), file.path(directory, "result"))
