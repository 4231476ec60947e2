# Fit and predict with ranger on the files that peers.py writes. The output file holds the fit seconds,
# the predict seconds, the mean leaf count and the predictions, as doubles.
args <- commandArgs(trailingOnly = TRUE)
directory <- args[1]
params <- as.integer(args[-1])
names(params) <- c("columns", "regression", "trees", "mtry", "threads")
read_doubles <- function(name) {
  path <- file.path(directory, name)
  readBin(path, "double", file.size(path) / 8)
}
read_matrix <- function(name) {
  n_columns <- params["columns"]
  matrix(read_doubles(name), ncol = n_columns, byrow = TRUE, dimnames = list(NULL, paste0("x", 1:n_columns)))
}
library(ranger)
x <- read_matrix("X")
x_test <- read_matrix("test")
y <- if (params["regression"]) read_doubles("y") else factor(read_doubles("y"))
start <- Sys.time()
model <- ranger(x = x, y = y, num.trees = params["trees"], mtry = params["mtry"], min.node.size = 1,
                num.threads = params["threads"], oob.error = FALSE, verbose = FALSE, seed = 1)
fit_end <- Sys.time()
y_pred <- predict(model, x_test, num.threads = params["threads"], verbose = FALSE)$predictions
predict_end <- Sys.time()
leaf_count <- mean(sapply(model$forest$split.values, length) + 1) / 2
y_pred <- if (params["regression"]) y_pred else as.numeric(levels(y_pred))[y_pred]
seconds <- as.numeric(c(fit_end - start, predict_end - fit_end), units = "secs")
writeBin(c(seconds, leaf_count, y_pred), file.path(directory, "result"))
