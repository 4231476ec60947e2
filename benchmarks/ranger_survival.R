# Fit a survival forest on the files that survival.py writes. The output file holds the CPU seconds of the
# fit and the test risks, as doubles. Arguments: the directory, the number of trees, the number of columns.
args <- commandArgs(trailingOnly = TRUE)
n_columns <- as.integer(args[3])
read_doubles <- function(name) {
  path <- file.path(args[1], name)
  readBin(path, "double", file.size(path) / 8)
}
read_matrix <- function(name) {
  matrix(read_doubles(name), ncol = n_columns, byrow = TRUE, dimnames = list(NULL, paste0("x", 1:n_columns)))
}
library(ranger)
x <- read_matrix("X")
y <- survival::Surv(read_doubles("time"), read_doubles("event"))
seconds <- system.time(
  model <- ranger(x = x, y = y, num.trees = as.integer(args[2]), num.threads = 1, oob.error = FALSE,
                  verbose = FALSE, seed = 1)
)
risk <- rowSums(predict(model, read_matrix("test"), num.threads = 1, verbose = FALSE)$chf)
writeBin(c(sum(seconds[1:2]), risk), file.path(args[1], "result"))
