<annotation>
  <size><width>160</width><height>120</height></size>
  <object><name>square</name><bndbox><xmin>70</xmin><ymin>50</ymin><xmax>91</xmax><ymax>71</ymax></bndbox></object>
  <object><name>triangle</name><bndbox><xmin>10</xmin><ymin>71</ymin><xmax>47</xmax><ymax>103</ymax></bndbox></object>
</annotation>
